#include <algorithm>
#include <cstdint>

#include "engine/backend/cuda/delta_rule.cuh"
#include "engine/backend/cuda/operations.h"

namespace kvlab::cuda {
namespace delta_rule {
namespace {

// In the delta rule (linear attention), each head has a state matrix, [key channels, value
// channels], which is updated for a chunk of kChunk tokens at a time. A thread block takes kStrip
// columns of the matrix, and holds kSlab rows of those columns in shared memory at a time. The
// block's threads form a 16 x 16 grid. Each thread takes four columns, in which it computes the
// outputs of kTokens tokens and updates kChannels rows of the state.
constexpr int kThreads = 256;
constexpr int kStrip = 64;
constexpr int kTokens = kChunk / 16;
constexpr int kChannels = kSlab / 16;

using Strip = Floats[kChunk][kStrip / 4];

struct Shared {
  Slab keys;
  Slab queries;
  Floats state[kSlab][kStrip / 4];
  Plan plan;
  Strip residuals;  // Each token's value, minus what the decayed state returns for its key.
  Strip writes;     // What each token writes to the state.
  Strip decayed;    // `writes`, decayed to the end of the chunk.
};
static_assert(sizeof(Shared) <= kMaxSharedBytes && sizeof(Plan) <= kSmallestScratch);

// The tokens and channels that one thread is responsible for.
struct Slice {
  int head;
  int token;    // The first of its tokens, counted within the chunk.
  int channel;  // The first of its key channels, counted within those in shared memory.
  int quad;     // The index of its four value channels among the thread block's.
  int column;   // The first of its value channels, counted within the head.
};

__device__ inline Slice FindSlice(const Part& part) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarp;
  const int row = warp / 2 * 4 + LaneRow(thread);
  const int quad = warp % 2 * 8 + LaneColumn(thread);
  return {part.first_head + static_cast<int>(blockIdx.y), row * kTokens, row * kChannels, quad,
          static_cast<int>(blockIdx.x) * kStrip + 4 * quad};
}

__device__ inline Floats Scaled(float factor, Floats x) {
#pragma unroll
  for (float& item : x.items) item *= factor;
  return x;
}

__device__ inline void AddScaled(float factor, const Floats& x, Floats& sum) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum.items[i] += factor * x.items[i];
}

// Copies this thread's share of a head's recurrent state matrix into shared memory if `kLoad`, and
// otherwise back out. It covers the kSlab rows (key channels) that start at `first`.
template <bool kLoad>
__device__ inline void MoveState(const DeltaRuleCall& call, const Slice& slice, int first,
                                 Shared& shared) {
  for (int row = slice.channel; row < slice.channel + kChannels; ++row) {
    const int64_t at =
        (int64_t{slice.head} * call.keys.dim + first + row) * call.values.dim + slice.column;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool inside = first + row < call.keys.dim && slice.column + i < call.values.dim;
      float& held = shared.state[row][slice.quad].items[i];
      if constexpr (kLoad) {
        held = inside ? call.state[at + i] : 0;
      } else if (inside) {
        call.state[at + i] = held;
      }
    }
  }
}

// Multiplies the keys by the recurrent state matrix and adds that to `recalled`, and likewise the
// queries to `out`. It covers the first 4 * `quads` of the key channels that are in shared memory.
__device__ inline void ReadState(const Shared& shared, const Slice& slice, int quads,
                                 Floats (&recalled)[kTokens], Floats (&out)[kTokens]) {
#pragma unroll 4
  for (int quad = 0; quad < quads; ++quad) {
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const Floats key = shared.keys[slice.token + t][quad];
      const Floats query = shared.queries[slice.token + t][quad];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Floats state = shared.state[4 * quad + i][slice.quad];
        AddScaled(key.items[i], state, recalled[t]);
        AddScaled(query.items[i], state, out[t]);
      }
    }
  }
}

// Adds this thread's share of the matrix product `lower` times `x` to `sums`. The entries of
// `lower` above its diagonal are skipped, so that a token's NaN cannot reach earlier tokens.
__device__ inline void AddCausalProduct(const Square& lower, const Strip& x, const Slice& slice,
                                        Floats (&sums)[kTokens]) {
  const auto add_quad = [&](int quad, bool diagonal) {
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const Floats factors = lower[slice.token + t][quad];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Floats row = x[4 * quad + i][slice.quad];
        if (!diagonal || i <= slice.token % 4 + t) AddScaled(factors.items[i], row, sums[t]);
      }
    }
  };
  for (int quad = 0; quad < slice.token / 4; ++quad) add_quad(quad, false);
  add_quad(slice.token / 4, true);
}

// Updates this thread's share of the recurrent state matrix for one chunk of tokens. It decays the
// state, and adds the outer product of each token's key and its row of `shared.decayed`.
__device__ inline void WriteState(const Slice& slice, Shared& shared) {
  Floats sums[kChannels] = {};
#pragma unroll 8
  for (int t = 0; t < kChunk; ++t) {
    const Floats decayed = shared.decayed[t][slice.quad];
#pragma unroll
    for (int quad = 0; quad < kChannels / 4; ++quad) {
      const Floats key = shared.keys[t][slice.channel / 4 + quad];
#pragma unroll
      for (int i = 0; i < 4; ++i) AddScaled(key.items[i], decayed, sums[4 * quad + i]);
    }
  }
  const float kept = shared.plan.kept[kChunk - 1];
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    Floats& state = shared.state[slice.channel + i][slice.quad];
    AddScaled(kept, state, sums[i]);
    state = sums[i];
  }
}

template <typename T>
__device__ inline void StoreOut(const Part& part, const Slice& slice, int64_t token,
                                const Floats& x) {
  const Heads& out = part.call.out;
  if (token >= out.tokens || slice.column >= out.dim) return;
  Pack<T, 4> rounded;
#pragma unroll
  for (int i = 0; i < 4; ++i) rounded.items[i] = FromFloat<T>(x.items[i]);
  T* to = out.Vector<T>(token, slice.head) + slice.column;
  if (part.aligned) {
    *reinterpret_cast<Pack<T, 4>*>(to) = rounded;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (slice.column + i < out.dim) to[i] = rounded.items[i];
  }
}

__device__ inline void StartCopy(const Plan& from, Plan& to) {
  constexpr int kPacks = sizeof(Plan) / sizeof(Floats);
  for (auto i = static_cast<int>(threadIdx.x); i < kPacks; i += kThreads) {
    CopyAsync(reinterpret_cast<Floats*>(&to) + i, reinterpret_cast<const Floats*>(&from) + i);
  }
  CommitCopies();
}

// Updates a head's recurrent state matrix and computes the outputs, kChunk tokens at a time. If
// keys have at most kSlab channels, the state stays in shared memory throughout. Otherwise it is
// loaded in pieces, twice for every kChunk tokens. Keys and queries are prefetched, since no other
// thread block can run while this one waits for memory.
template <typename T>
__global__ void __launch_bounds__(kThreads, 1) CarryState(Part part) {
  Shared& shared = *SharedMemory<Shared>();
  const DeltaRuleCall& call = part.call;
  const Slice slice = FindSlice(part);
  const int key_head = slice.head / (call.values.heads / call.keys.heads);
  const int key_dim = call.keys.dim;
  const bool resident = key_dim <= kSlab;

  SlabShare<T, kThreads> keys;
  SlabShare<T, kThreads> queries;
  const auto load_ahead = [&](int64_t first_token, int first) {
    keys.Load(call.keys, first_token, key_head, first, part.aligned);
    queries.Load(call.queries, first_token, key_head, first, part.aligned);
  };
  load_ahead(0, 0);
  if (resident) MoveState<true>(call, slice, 0, shared);

  for (int64_t start = 0; start < call.keys.tokens; start += kChunk) {
    const Plan& plan = part.plans[start / kChunk * part.heads + blockIdx.y];
    StartCopy(plan, shared.plan);
    Quad<T> values[kTokens];
    float kept[kTokens];
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      values[t] =
          LoadQuad<T>(call.values, start + slice.token + t, slice.head, slice.column, part.aligned);
      kept[t] = plan.kept[slice.token + t];
    }

    Floats recalled[kTokens] = {};
    Floats out[kTokens] = {};
    for (int first = 0; first < key_dim; first += kSlab) {
      if (first > 0) __syncthreads();
      keys.Store(shared.keys);
      queries.Store(shared.queries);
      if (!resident) MoveState<true>(call, slice, first, shared);
      const bool last = first + kSlab >= key_dim;
      load_ahead(last ? start + kChunk : start, last ? 0 : first + kSlab);
      __syncthreads();
      ReadState(shared, slice, QuadsInSlab(key_dim, first), recalled, out);
    }
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      Floats residual = Widen(values[t]);
      AddScaled(-kept[t], recalled[t], residual);
      shared.residuals[slice.token + t][slice.quad] = residual;
      out[t] = Scaled(kept[t], out[t]);
    }
    WaitForCopies<0>();
    __syncthreads();

    Floats writes[kTokens] = {};
    AddCausalProduct(shared.plan.solve, shared.residuals, slice, writes);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const int token = slice.token + t;
      shared.writes[token][slice.quad] = writes[t];
      shared.decayed[token][slice.quad] = Scaled(shared.plan.left[token], writes[t]);
    }
    __syncthreads();

    AddCausalProduct(shared.plan.scores, shared.writes, slice, out);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) StoreOut<T>(part, slice, start + slice.token + t, out[t]);
    for (int first = 0; first < key_dim; first += kSlab) {
      if (!resident) {
        SlabShare<T, kThreads> again;
        again.Load(call.keys, start, key_head, first, part.aligned);
        again.Store(shared.keys);
        MoveState<true>(call, slice, first, shared);
        __syncthreads();
      }
      WriteState(slice, shared);
      if (!resident) MoveState<false>(call, slice, first, shared);
      __syncthreads();
    }
  }
  if (resident) MoveState<false>(call, slice, 0, shared);
}

bool HasAlignedQuads(const Heads& x) { return x.dim % 4 == 0 && IsAligned(x, 4 * SizeOf(x.type)); }

void Run(const Context& context, const DeltaRuleCall& call) {
  const int heads = call.values.heads;
  const int64_t plans = context.scratch_bytes / int64_t{sizeof(Plan)};
  const auto head_step = static_cast<int>(std::min<int64_t>(heads, plans));
  const int64_t token_step = plans / head_step * kChunk;
  const bool aligned = HasAlignedQuads(call.queries) && HasAlignedQuads(call.keys) &&
                       HasAlignedQuads(call.values) && HasAlignedQuads(call.out);
  for (int head = 0; head < heads; head += head_step) {
    for (int64_t token = 0; token < call.keys.tokens; token += token_step) {
      const Part part{.call = call.Tokens(token, std::min(token_step, call.keys.tokens - token)),
                      .first_head = head,
                      .heads = std::min(head_step, heads - head),
                      .plans = static_cast<Plan*>(context.scratch),
                      .aligned = aligned};
      PlanChunks(context, part);
      const Heads values = part.call.values.SomeHeads(head, part.heads);
      const KernelCost cost{"DeltaRule", Traffic(part.call.queries, part.call.keys, values, values),
                            0, (6 * call.keys.dim + 2 * kChunk) * Numbers(values)};
      WithType(call.keys.type, [&]<typename T>(T) {
        Launch(context, cost,
               {.grid = dim3(DivideUp(call.values.dim, kStrip), part.heads),
                .block = dim3(kThreads),
                .shared_bytes = sizeof(Shared)},
               CarryState<T>, part);
      });
    }
  }
}

}  // namespace
}  // namespace delta_rule

void DeltaRule(const Context& context, const DeltaRuleCall& call) {
  delta_rule::Run(context, call);
}

}  // namespace kvlab::cuda
