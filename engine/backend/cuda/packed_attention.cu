// One token's attention over a packed cache, in four kernels. The cache stores each vector as
// "columns", its coordinates after any transform (see HeadFormat). The first kernel transforms each
// query so that it can be multiplied by the keys' columns. In the second, each thread block attends
// over one range of tokens (a "split") of one KV head, for up to kHeadsAtOnce of its query heads.
// The third merges the splits, and the last turns the weighted sum of the values' columns back into
// a vector.

#include <algorithm>

#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/packed_split.cuh"

namespace kvlab::cuda {
namespace packed {
namespace {

// If each multiprocessor runs two thread blocks at once, this many make nearly 8 full waves on an
// RTX 3080 (68 multiprocessors), and exactly 4 on an H200 (132).
constexpr int64_t kMostBlocks = 1056;
// Every split but the last has at least this many steps, since setting up a thread block costs
// about as much as one step.
constexpr int64_t kFewestSteps = 2;

// Writes the transformed queries, whose three parts Plan describes. For one query head, each thread
// block computes kChunk numbers of each of the first two parts, and a share of the third. Each
// number of the first part is a sum over the query's channels, which the warps divide among them.
__global__ void __launch_bounds__(kThreads)
    PrepareQuery(const PackedAttentionCall call, const Plan plan) {
  const auto head = static_cast<int>(blockIdx.x);
  const HeadFormat& format = call.keys.formats[head / plan.group];
  const int dim = format.dim;
  const int pairs = format.pairs;
  float* parts = SharedMemory<float>();  // [kWarps, kChunk]
  float* query = parts + kThreads;
  for (int i = threadIdx.x; i < dim; i += kThreads)
    query[i] = AttentionScale(dim) * LoadElement(call.queries, 0, head, i);
  __syncthreads();
  const int j = static_cast<int>(blockIdx.y) * kChunk + OwnLane();
  float sum = format.back == nullptr && j < dim && OwnWarp() == 0 ? query[j] : 0;
  if (format.back != nullptr && j < format.columns) {
#pragma unroll 16
    for (int i = OwnWarp(); i < dim; i += kWarps) sum += query[i] * format.back[i * dim + j];
  }
  parts[threadIdx.x] = sum;
  __syncthreads();
  float* out = plan.queries + head * plan.query_size();
  if (OwnWarp() == 0) {
    for (int other = 1; other < kWarps; ++other) sum += parts[other * kChunk + OwnLane()];
    out[j] = sum;
    const int pair = j / kChunk * 16 + j % 16;
    out[plan.padded + j] = pair < pairs ? query[pair + j % kChunk / 16 * pairs] : 0;
  }
  for (int mean = blockIdx.y * kWarps + OwnWarp(); mean < kMostMeans; mean += gridDim.y * kWarps) {
    sum = 0;
    for (int i = 2 * pairs + OwnLane(); mean < format.mean_count && i < dim; i += kWarp)
      sum += query[i] * format.means[mean * dim + i];
    sum = WarpSum(sum);
    if (OwnLane() == 0) out[2 * plan.padded + mean] = sum;
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    AttendOverSplit(const PackedAttentionCall call, const Plan plan) {
  Split split(call, plan);
  const int begin = plan.first_tile + static_cast<int>(blockIdx.x) * plan.split_tiles;
  const int end = min(begin + plan.split_tiles, plan.end_tile);
  if (begin + OwnWarp() < end) split.Approach(begin);
  for (int tile = begin; tile < end; tile += kWarps) split.Step(tile, min(kWarps, end - tile), end);
  split.Store();
}

// Merges the splits' results. Each thread block computes 32 elements of one head's merged result,
// one for each lane, and its warps divide the splits among them. The lanes each sum the softmax's
// denominator separately, along with their element.
__global__ void __launch_bounds__(kThreads)
    MergeSplits(const PackedAttentionCall call, const Plan plan) {
  const auto head = static_cast<int>(blockIdx.x);
  const int size = plan.partial_size();
  const float* partials = plan.partials + int64_t{head} * plan.splits * size;
  const int j = static_cast<int>(blockIdx.y) * kChunk + OwnLane();
  float max = -INFINITY;
#pragma unroll 8
  for (int split = OwnLane(); split < plan.splits; split += kWarp)
    max = fmaxf(max, partials[(split + 1) * size - 1]);
  max = WarpMax(max);
  Pack<float, 2> sums = {};  // The weighted sum of the number, and the sum of the weights.
#pragma unroll 8
  for (int split = OwnWarp(); split < plan.splits; split += kWarps) {
    const float weight = __expf(partials[(split + 1) * size - 1] - max);
    sums.items[0] += weight * partials[split * size + j];
    sums.items[1] += weight;
  }
  auto* parts = SharedMemory<Pack<float, 2>>();
  parts[threadIdx.x] = sums;
  __syncthreads();
  if (OwnWarp() > 0) return;
  for (int other = 1; other < kWarps; ++other) {
    for (int i = 0; i < 2; ++i) sums.items[i] += parts[other * kChunk + OwnLane()].items[i];
  }
  float* merged = plan.merged + head * plan.merged_size();
  merged[j] = sums.items[0] / sums.items[1];
  if (j > 0) return;
  const MergeWeights weights(call.log_sum[head], max + logf(sums.items[1]));
  merged[size - 1] = weights.first;
  merged[size] = weights.second;
  call.log_sum[head] = weights.log_sum;
}

// Each warp computes one channel of one query head's output, from that head's merged splits. It
// stores a weighted sum of this result and the number that is already in `call.out`.
__global__ void __launch_bounds__(kThreads)
    WriteOutput(const PackedAttentionCall call, const Plan plan) {
  const auto head = static_cast<int>(blockIdx.x);
  const HeadFormat& format = call.values.formats[head / plan.group];
  const float* merged = plan.merged + head * plan.merged_size();
  const int i = static_cast<int>(blockIdx.y) * kWarps + OwnWarp();
  if (i >= format.dim) return;
  float sum = format.back == nullptr && OwnLane() == 0 ? merged[i] : 0;
#pragma unroll 8
  for (int j = OwnLane(); format.back != nullptr && j < format.columns; j += kWarp)
    sum += format.back[i * format.dim + j] * merged[j];
  if (OwnLane() < format.mean_count)
    sum += format.means[OwnLane() * format.dim + i] * merged[plan.padded + OwnLane()];
  sum = WarpSum(sum);
  const float* weights = merged + plan.padded + kMostMeans;
  float& out = call.out[head * format.dim + i];
  if (OwnLane() == 0) out = weights[0] * out + weights[1] * sum;
}

Plan MakePlan(const Context& context, const PackedAttentionCall& call) {
  const int heads = call.queries.heads;
  Plan plan{.group = heads / call.keys.heads,
            .padded = static_cast<int>(DivideUp(call.keys.dim, kChunk) * kChunk),
            .first_tile = static_cast<int>(call.tokens.begin / kTileTokens),
            .end_tile = static_cast<int>(DivideUp(call.tokens.end, kTileTokens)),
            .queries = static_cast<float*>(context.scratch)};
  plan.merged = plan.queries + heads * plan.query_size();
  plan.partials = plan.merged + heads * plan.merged_size();
  const int64_t room = context.scratch_bytes / int64_t{sizeof(float)} / heads - plan.query_size() -
                       plan.merged_size();
  const int64_t most = std::min(DivideUp(kMostBlocks, call.keys.heads), room / plan.partial_size());
  if (most < 1) Check(cudaErrorMemoryAllocation, "laying out a packed cache's scratch");
  const int64_t tiles = plan.end_tile - plan.first_tile;
  plan.split_tiles =
      static_cast<int>(std::max(DivideUp(DivideUp(tiles, kWarps), most), kFewestSteps) * kWarps);
  plan.splits = static_cast<int>(DivideUp(tiles, plan.split_tiles));
  return plan;
}

}  // namespace
}  // namespace packed

void AttendPacked(const Context& context, const PackedAttentionCall& call) {
  const packed::Plan plan = packed::MakePlan(context, call);
  const auto by_head = [&](int64_t blocks, int64_t shared_floats) {
    return LaunchShape{dim3(call.queries.heads, blocks), dim3(packed::kThreads),
                       shared_floats * int64_t{sizeof(float)}};
  };
  const dim3 splits(plan.splits, call.keys.heads, DivideUp(plan.group, packed::kHeadsAtOnce));
  const int64_t tokens = call.tokens.size();
  const double table_bytes = sizeof(float) * call.keys.heads * call.keys.dim * call.keys.dim;
  const double partial_bytes =
      sizeof(float) * call.queries.heads * plan.splits * plan.partial_size();
  const KernelCost cost{
      "packed attention", call.keys.Bytes(tokens) + call.values.Bytes(tokens),
      4.0 * tokens * call.keys.heads * plan.padded * splits.z * packed::kHeadsAtOnce};
  Launch(context, {"packed queries", table_bytes},
         by_head(plan.chunks(), packed::kThreads + plan.padded), packed::PrepareQuery, call, plan);
  Launch(context, cost, {splits, dim3(packed::kThreads), packed::SharedBytes(plan)},
         packed::AttendOverSplit, call, plan);
  static_assert(kMostMeans == packed::kChunk);
  Launch(context, {"packed splits", partial_bytes},
         by_head(plan.chunks() + 1, 2 * packed::kThreads), packed::MergeSplits, call, plan);
  Launch(context, {"packed outputs", table_bytes},
         by_head(DivideUp(call.keys.dim, packed::kWarps), 0), packed::WriteOutput, call, plan);
}

}  // namespace kvlab::cuda
