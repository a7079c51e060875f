#include <cstdint>

#include "engine/backend/cuda/delta_rule.cuh"
#include "engine/backend/formulas.h"

namespace kvlab::cuda::delta_rule {
namespace {

constexpr int kPlanThreads = 128;

struct PlanShared {
  Slab keys;
  Slab queries;
  Square key_dots;    // [t][s] is the dot product of token t's key and token s's key.
  Square query_dots;  // [t][s] is the dot product of token t's query and token s's key.
};

__device__ inline float& At(Square& square, int row, int column) {
  return square[row][column / 4].items[column % 4];
}

__device__ inline void AddDot(const Floats& x, const Floats& y, float& sum) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum += x.items[i] * y.items[i];
}

// Fills `shared.key_dots` and `shared.query_dots`. Each thread computes 2 x 4 entries of both.
template <typename T>
__device__ inline void FindDots(const Part& part, int64_t first_token, int key_head,
                                PlanShared& shared) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int row = 2 * (thread / kWarp * 4 + LaneRow(thread));
  const int column = LaneColumn(thread);
  float key_dots[2][4] = {};
  float query_dots[2][4] = {};
  for (int first = 0; first < part.call.keys.dim; first += kSlab) {
    SlabShare<T, kPlanThreads> keys;
    SlabShare<T, kPlanThreads> queries;
    keys.Load(part.call.keys, first_token, key_head, first, part.aligned);
    queries.Load(part.call.queries, first_token, key_head, first, part.aligned);
    if (first > 0) __syncthreads();
    keys.Store(shared.keys);
    queries.Store(shared.queries);
    __syncthreads();
    const int quads = QuadsInSlab(part.call.keys.dim, first);
    for (int quad = 0; quad < quads; ++quad) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Floats key = shared.keys[row + i][quad];
        const Floats query = shared.queries[row + i][quad];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const Floats earlier = shared.keys[column + 8 * j][quad];
          AddDot(key, earlier, key_dots[i][j]);
          AddDot(query, earlier, query_dots[i][j]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      At(shared.key_dots, row + i, column + 8 * j) = key_dots[i][j];
      At(shared.query_dots, row + i, column + 8 * j) = query_dots[i][j];
    }
  }
  __syncthreads();
}

// One warp computes the Plan for one chunk of tokens and one value head. Lane s passes token s's
// `log_decay` (the log of the factor by which it decays the state) and `rate` (its write strength),
// and computes column s of the Plan's matrices.
//
// solve[t][s] is inverse[t][s] * rate[s] * (the decay from token s to token t). `inverse` is the
// inverse of I + G, where G[t][r] is rate[t] * key_dots[t][r] for r < t, and otherwise 0. The
// entries of `inverse` lie in [-1, 1] if the rates and the keys' norms lie in [0, 1].
//
// The decay over a range of tokens is computed by summing just those tokens' log decays.
// Subtracting prefix sums would let one huge or infinite log decay spoil the ranges after it.
__device__ inline void PlanHead(float log_decay, float rate, PlanShared& shared, Plan& plan) {
  const int s = static_cast<int>(threadIdx.x) % kWarp;
  float inverse[kChunk];
  float log_before = 0;
  float log_since = 0;
#pragma unroll
  for (int t = 0; t < kChunk; ++t) {
    const float log_step = __shfl_sync(kAllLanes, log_decay, t);
    log_before += t <= s ? log_step : 0;
    log_since += t > s ? log_step : 0;
    float recalled = 0;
#pragma unroll
    for (int r = 0; r < t; ++r) recalled += At(shared.key_dots, t, r) * inverse[r];
    inverse[t] = (t == s ? 1.0F : 0.0F) - __shfl_sync(kAllLanes, rate, t) * recalled;
    const float decay = expf(log_since);
    At(plan.solve, t, s) = decay * inverse[t] * rate;
    At(plan.scores, t, s) = decay * At(shared.query_dots, t, s);
  }
  plan.kept[s] = expf(log_before);
  plan.left[s] = expf(log_since);
}

// A thread block handles kChunk tokens of one key head. Its warps divide up the value heads that
// share that key head.
template <typename T>
__global__ void __launch_bounds__(kPlanThreads) PlanChunk(Part part) {
  PlanShared& shared = *SharedMemory<PlanShared>();
  const DeltaRuleCall& call = part.call;
  const auto thread = static_cast<int>(threadIdx.x);
  const int64_t chunk = blockIdx.x;
  const int group = call.values.heads / call.keys.heads;
  const int key_head = part.first_head / group + static_cast<int>(blockIdx.y);
  FindDots<T>(part, chunk * kChunk, key_head, shared);

  const int64_t token = chunk * kChunk + thread % kWarp;
  const int begin = max(key_head * group, part.first_head);
  const int end = min((key_head + 1) * group, part.first_head + part.heads);
  for (int head = begin + thread / kWarp; head < end; head += kPlanThreads / kWarp) {
    // Tokens past the end of the input neither decay the recurrent state nor write to it.
    float log_decay = 0;
    float rate = 0;
    if (token < call.keys.tokens) {
      log_decay =
          LogDecay(ToFloat(call.a.Row<T>(token)[head]), call.a_log[head], call.dt_bias[head]);
      rate = Sigmoid(ToFloat(call.b.Row<T>(token)[head]));
    }
    PlanHead(log_decay, rate, shared, part.plans[chunk * part.heads + head - part.first_head]);
  }
}

}  // namespace

void PlanChunks(const Context& context, const Part& part) {
  const int group = part.call.values.heads / part.call.keys.heads;
  const int key_heads = (part.first_head + part.heads - 1) / group - part.first_head / group + 1;
  const Heads keys = part.call.keys.SomeHeads(0, key_heads);
  const double plan_bytes = sizeof(Plan) * DivideUp(keys.tokens, kChunk) * part.heads;
  WithType(keys.type, [&]<typename T>(T) {
    Launch(context,
           {"DeltaRule's plan", Traffic(keys, keys) + plan_bytes, 0, 4 * kChunk * Numbers(keys)},
           {.grid = dim3(DivideUp(part.call.keys.tokens, kChunk), key_heads),
            .block = dim3(kPlanThreads),
            .shared_bytes = sizeof(PlanShared)},
           PlanChunk<T>, part);
  });
}

}  // namespace kvlab::cuda::delta_rule
