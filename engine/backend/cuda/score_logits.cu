#include <cmath>

#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/reduction.cuh"

// KL is a small difference of large sums, so it needs precise sums, but fp64 exponentials are slow
// on consumer GPUs. So the arm's softmax denominator is built from the same fp32 terms as the
// reference's, which lets their rounding errors cancel. For one vocabulary entry, let r be the
// reference's logit minus the reference's largest logit, and let a be the same for the arm. With
// the weight w = exp(r) and the drift d = a - r, the entry's term in the arm's denominator is
//
//   exp(a) = w exp(d) = w + w d + w (exp(d) - 1 - d).
//
// The three parts are summed separately, and the sums are added in fp64. In the formula for KL, the
// sums of w and of w d cancel to first order, so the remaining error is proportional to KL, however
// small KL is. If d is not small, nothing cancels, so exp(a) is computed directly.
namespace kvlab::cuda {
namespace {

constexpr int kScoreThreads = 256;
constexpr int kThreadLogits = 16;
// A thread block holds this many of a token's logits in registers, so that it reads each only once.
constexpr int kPartLogits = kScoreThreads * kThreadLogits;
constexpr float kSmallDrift = 0.5F;

enum Pass { kReference, kArm, kPasses };
enum Term { kNearWeight, kNearDrift, kFarWeight, kFarDrift, kArmRest, kTerms };

struct ExactDifference {
  float rounded;
  float error;
};

// Returns x - y and its rounding error (Knuth's two-sum). The error is NaN if x or y is not finite.
__device__ inline ExactDifference Subtract(float x, float y) {
  const float rounded = x - y;
  const float taken = x - rounded;
  return {rounded, (x - (rounded + taken)) + (taken - y)};
}

// exp(d) - 1 - d, to fp32's precision for |d| <= kSmallDrift.
__device__ inline float ExpRemainder(float d) {
  constexpr int kLastPower = 9;
  float series = 1;
#pragma unroll
  for (int power = kLastPower; power > 2; --power) series = 1 + series * d * (1.0F / power);
  return 0.5F * d * d * series;
}

// Compares the reference's and the arm's logits for one token, over `count` vocabulary entries from
// `first_id` on, and returns the sums from which KL is computed. `count` is at most kPartLogits.
// The whole thread block must call it, and only thread 0 gets the result.
__device__ inline TokenScore ScoreSlice(const float* reference, const float* arm, int count,
                                        int32_t first_id, int32_t true_id) {
  const auto column = [](int i) { return i * kScoreThreads + static_cast<int>(threadIdx.x); };
  float logits[kThreadLogits][kPasses];
#pragma unroll
  for (int i = 0; i < kThreadLogits; ++i) {
    logits[i][kReference] = column(i) < count ? reference[column(i)] : -INFINITY;
    logits[i][kArm] = column(i) < count ? arm[column(i)] : -INFINITY;
  }

  float top[kPasses] = {-INFINITY, -INFINITY};
#pragma unroll
  for (const auto& pair : logits) {
    for (int pass = 0; pass < kPasses; ++pass) top[pass] = fmaxf(top[pass], pair[pass]);
  }
  Reduce(top, kScoreThreads, [](float x, float y) { return fmaxf(x, y); });

  const ExactDifference shift = Subtract(top[kArm], top[kReference]);
  int best[kPasses] = {count - 1, count - 1};
  float sums[kTerms] = {};
#pragma unroll
  for (int i = 0; i < kThreadLogits; ++i) {
    // Columns past `count` were set to -infinity above, so they are skipped too.
    if (logits[i][kReference] == -INFINITY && logits[i][kArm] == -INFINITY) continue;
    for (int pass = 0; pass < kPasses; ++pass) {
      if (logits[i][pass] == top[pass]) best[pass] = min(best[pass], column(i));
    }
    const ExactDifference gap = Subtract(logits[i][kArm], logits[i][kReference]);
    const float drift = (gap.rounded - shift.rounded) + (gap.error - shift.error);
    const float weight = expf(logits[i][kReference] - top[kReference]);
    if (fabsf(drift) <= kSmallDrift) {
      sums[kNearWeight] += weight;
      sums[kNearDrift] += weight * drift;
      sums[kArmRest] += weight * ExpRemainder(drift);
    } else {  // A logit that is not finite also comes here, since `drift` is then NaN.
      sums[kFarWeight] += weight;
      sums[kFarDrift] += weight * drift;
      sums[kArmRest] += expf(logits[i][kArm] - top[kArm]);
    }
  }
  Reduce(best, kScoreThreads, [](int x, int y) { return min(x, y); });
  Sum(sums, kScoreThreads);
  if (threadIdx.x != 0) return {};

  const double near_weight = sums[kNearWeight];
  const double near_drift = sums[kNearDrift];
  TokenScore score{{near_weight + sums[kFarWeight], top[kReference], first_id + best[kReference]},
                   {near_weight + near_drift + sums[kArmRest], top[kArm], first_id + best[kArm]}};
  // Equal maxima are a special case because both may be -infinity, whose difference would be NaN.
  const double top_gap = top[kReference] == top[kArm] ? 0 : double{top[kReference]} - top[kArm];
  score.weighted_gap = top_gap * score.reference.sum - (near_drift + sums[kFarDrift]);
  if (true_id >= first_id && true_id - first_id < count) {
    score.reference.true_logit = reference[true_id - first_id];
    score.arm.true_logit = arm[true_id - first_id];
  }
  return score;
}

__global__ void __launch_bounds__(kScoreThreads)
    ScoreLogitsKernel(Matrix reference, Matrix arm, int32_t first_id, const int32_t* true_ids,
                      TokenScore* scores) {
  const int64_t token = blockIdx.x;
  const auto cols = static_cast<int>(reference.cols);
  for (int first = 0; first < cols; first += kPartLogits) {
    const TokenScore part =
        ScoreSlice(reference.Row(token) + first, arm.Row(token) + first,
                   min(cols - first, int{kPartLogits}), first_id + first, true_ids[token]);
    if (threadIdx.x == 0) scores[token].Join(part);
  }
}

}  // namespace

void ScoreLogits(const Context& context, const Matrix& reference, const Matrix& arm,
                 int32_t first_id, const int32_t* true_ids, TokenScore* scores) {
  Launch(context, {"ScoreLogits", Traffic(reference, arm)},
         {dim3(reference.rows), dim3(kScoreThreads), kReductionSharedBytes}, ScoreLogitsKernel,
         reference, arm, first_id, true_ids, scores);
}

}  // namespace kvlab::cuda
