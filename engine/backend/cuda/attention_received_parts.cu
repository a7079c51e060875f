// AddAttentionReceived() for any shape and precision, with the scores computed by cuBLAS.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/backend/cuda/attention_parts.cuh"
#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/attention_received.cuh"

namespace kvlab::cuda {
namespace {

template <typename T>
__global__ void __launch_bounds__(kPartThreads)
    BeginDenominators(const AttentionCall call, const ScorePart<T> part, const float* sinks) {
  const PartRow row(call, part.tokens);
  if (!row.exists) return;
  BeginRow(call, part, row);
  if (row.lane != 0 || sinks == nullptr) return;
  part.max[row.index] = sinks[row.head];
  part.sum[row.index] = 1;
}

// Adds the keys `part.keys` to each query's softmax denominator. A NaN score makes the sum NaN.
template <typename T>
__global__ void __launch_bounds__(kPartThreads)
    AddToDenominators(const AttentionCall call, const ScorePart<T> part) {
  const PartRow row(call, part.tokens);
  if (!row.exists) return;
  const RowScores scores(part, row);
  float sum = 0;
  for (int key = scores.begin + row.lane; key < scores.end; key += kWarp) sum += scores.Weight(key);
  sum = WarpSum(sum);
  if (row.lane != 0) return;
  part.max[row.index] = scores.largest;
  part.sum[row.index] = part.sum[row.index] * scores.factor + sum;
}

// Adds to `sums` the attention that each key in `part.keys` receives. A thread block handles 32
// keys of one KV head, one key per lane, and its warps divide the queries among them.
template <typename T>
__global__ void __launch_bounds__(kPartThreads)
    SumColumns(const AttentionCall call, const ScorePart<T> part, double* sums) {
  const int64_t column = int64_t{blockIdx.x} * kWarp + threadIdx.x % kWarp;
  const int64_t token = part.keys.begin + column;
  const int64_t kv_head = blockIdx.y;
  const int group = call.queries.heads / call.keys.heads;
  const TokenRange seeing = token < part.keys.end ? QueriesSeeing(call, token) : TokenRange{};
  double total = 0;
  for (int64_t query = threadIdx.x / kWarp; query < seeing.end; query += kPartThreads / kWarp) {
    // The loop does not start at `seeing.begin`, which can differ between lanes. This keeps a
    // warp's lanes on the same query, so that they read neighbouring scores together.
    if (query < seeing.begin) continue;
    const int64_t first_row = (kv_head * part.tokens.size() + query) * group;
    float sum = 0;
    for (int64_t row = first_row; row < first_row + group; ++row) {
      sum += expf(part.scores[row * part.most_keys + column] - part.max[row]) / part.sum[row];
    }
    total += sum;
  }

  auto* totals = SharedMemory<double>();
  totals[threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.x >= kWarp || seeing.size() == 0) return;
  for (unsigned i = threadIdx.x + kWarp; i < kPartThreads; i += kWarp) total += totals[i];
  sums[kv_head * call.keys.tokens + token] += total;
}

// Steps through the call's keys, `part.most_keys` at a time. For each such range, it sets
// `part.keys`, computes `part.scores`, and calls `visit`.
template <typename T, typename Visit>
void ForEachKeyPart(const Context& context, const AttentionCall& call, ScorePart<T>& part,
                    const Visit& visit) {
  const TokenRange seen = call.SeenByAny();
  for (int64_t key = seen.begin; key < seen.end; key += part.most_keys) {
    part.keys = {key, std::min(key + part.most_keys, seen.end)};
    MultiplyScores(context, call, part);
    visit();
  }
}

// Finds the softmax denominators, then adds the attention that each key receives to `call.sums`.
// The call may have at most `part.most_queries` query tokens.
template <typename T>
void LaunchPhases(const Context& context, const ReceivedCall& call, ScorePart<T> part) {
  part.tokens = {0, call.queries.tokens};
  const LaunchShape rows = Warps(call.queries.tokens * call.queries.heads);
  const auto score_bytes = [&] {
    return static_cast<double>(call.queries.tokens * call.queries.heads * part.keys.size()) *
           sizeof(float);
  };
  Launch(context, {"attention queries", 2 * Traffic(call.queries)}, rows, BeginDenominators<T>,
         ScoresOfCopy(call, 0), part, call.sinks);
  for (int copy = 0; copy < CopyCount(call); ++copy) {
    const AttentionCall all = ScoresOfCopy(call, copy);
    ForEachKeyPart(context, all, part, [&] {
      Launch(context, {"attention denominators", score_bytes()}, rows, AddToDenominators<T>, all,
             part);
    });
  }
  for (int copy = 0; copy < CopyCount(call); ++copy) {
    const AttentionCall counted = ScoresOfCopy(call, copy, call.counted);
    ForEachKeyPart(context, counted, part, [&] {
      const dim3 grid(DivideUp(part.keys.size(), kWarp), call.keys.heads);
      Launch(context, {"attention received", score_bytes()},
             {grid, kPartThreads, kPartThreads * sizeof(double)}, SumColumns<T>, counted, part,
             call.sums);
    });
  }
}

}  // namespace

void AddReceivedInParts(const Context& context, const ReceivedCall& call) {
  WithType(call.queries.type, [&](auto element) {
    const auto part = LargestPart<ScorePart<decltype(element)>>(context, ScoresOfCopy(call, 0));
    ForEachQueryPart(call, part.most_queries,
                     [&](const ReceivedCall& some) { LaunchPhases(context, some, part); });
  });
}

}  // namespace kvlab::cuda
