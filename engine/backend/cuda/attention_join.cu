#include <algorithm>
#include <cmath>

#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/vectors.cuh"

namespace kvlab::cuda {
namespace {

constexpr int kJoinedAtOnce = kPackCount<Bf16>;

// The threads that share an output vector must be in one warp, as they share its `log_sum`.
__global__ void __launch_bounds__(kVectorThreads)
    JoinPartsKernel(const AttentionCall call, const Heads parts, const Heads log_sums) {
  const auto [token, head] = PlaceIn(call.out);
  const int64_t tokens = call.out.tokens;
  const bool present = token < tokens;
  float* log_sum = call.log_sum + (present ? VectorIndex() : 0);
  const float earlier = present && call.merge ? *log_sum : -INFINITY;
  __syncwarp();
  if (!present) return;
  float largest = earlier;
  for (int64_t row = token; row < parts.tokens; row += tokens)
    largest = fmaxf(largest, *log_sums.Vector(row, head));
  const float base = largest == -INFINITY ? 0 : largest;
  float sum = expf(earlier - base);
  for (int64_t row = token; row < parts.tokens; row += tokens)
    sum += expf(*log_sums.Vector(row, head) - base);
  if (threadIdx.x == 0) *log_sum = base + logf(sum);

  const float factor = sum == 0 ? 0 : 1 / sum;
  for (int i = FirstChannel<kJoinedAtOnce>(); i < parts.dim; i += ChannelStep<kJoinedAtOnce>()) {
    Pack<float, kJoinedAtOnce> total{};
    const auto add = [&](const Bf16* from, float own_log_sum) {
      const auto values = LoadFloats<kJoinedAtOnce>(from);
      const float weight = expf(own_log_sum - base) * factor;
#pragma unroll
      for (int j = 0; j < kJoinedAtOnce; ++j) total.items[j] += weight * values.items[j];
    };
    Bf16* out = call.out.Vector<Bf16>(token, head) + i;
    if (call.merge) add(out, earlier);
    for (int64_t row = token; row < parts.tokens; row += tokens)
      add(parts.Vector<Bf16>(row, head) + i, *log_sums.Vector(row, head));
    StoreFloats(total, out);
  }
}

// Each warp takes one vector.
__global__ void __launch_bounds__(kVectorThreads)
    MergeAttentionKernel(const Heads part, const float* part_log_sum, float* out, float* log_sum) {
  const auto [token, head] = PlaceIn(part);
  if (token >= part.tokens) return;
  const int64_t row = VectorIndex();
  const MergeWeights weights(log_sum[row], part_log_sum[row]);
  __syncwarp();
  for (int i = threadIdx.x; i < part.dim; i += kWarp) {
    float& sum = out[row * part.dim + i];
    sum = weights.first * sum + weights.second * LoadElement(part, token, head, i);
  }
  if (threadIdx.x == 0) log_sum[row] = weights.log_sum;
}

}  // namespace

void MergeAttention(const Context& context, const Heads& part, const float* part_log_sum,
                    float* out, float* log_sum) {
  Launch(context, {"MergeAttention", Traffic(part) + 2 * sizeof(float) * Numbers(part)},
         VectorShape(part.tokens * part.heads, kWarp), MergeAttentionKernel, part, part_log_sum,
         out, log_sum);
}

void JoinParts(const Context& context, const AttentionCall& call, const Heads& parts,
               const Heads& log_sums) {
  Launch(context,
         {"attention's parts", Traffic(parts, call.out) + (call.merge ? Traffic(call.out) : 0)},
         VectorShape(call.out.tokens * call.out.heads, std::min(parts.dim / kJoinedAtOnce, kWarp)),
         JoinPartsKernel, call, parts, log_sums);
}

}  // namespace kvlab::cuda
