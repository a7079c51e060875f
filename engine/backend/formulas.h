#pragma once

#include <cmath>
#include <cstdint>

#include "engine/quant/stored_weights.h"

namespace kvlab {

// Returns 1 / RMS. If the sum overflowed it returns NaN, because 0 would hide the overflow.
KVLAB_HD inline float NormFactor(float sum_of_squares, int dim, float epsilon) {
  if (!IsFinite(sum_of_squares)) return NAN;
  return 1.0F / sqrtf(sum_of_squares / static_cast<float>(dim) + epsilon);
}

KVLAB_HD inline float Sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }

// kGelu is GELU's tanh approximation, and kClampedSilu is the clamped SwiGLU that gpt-oss uses.
enum class Activation { kSigmoid, kSilu, kGelu, kClampedSilu };

inline constexpr float kGeluLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;
inline constexpr float kClampedLimit = 7;
inline constexpr float kClampedSlope = 1.702F;

KVLAB_HD inline float Gated(float g, Activation activation, float x) {
  float slope = activation == Activation::kGelu ? kGeluLinear + kGeluCubic * g * g : 1;
  if (activation == Activation::kClampedSilu) {
    g = Clamp(g, -INFINITY, kClampedLimit);
    x = Clamp(x, -kClampedLimit, kClampedLimit) + 1;
    slope = kClampedSlope;
  }
  return x * (Sigmoid(slope * g) * (activation == Activation::kSigmoid ? 1 : g));
}

// Chooses the `count` experts with the largest logits, preferring the lower index on a tie. Their
// weights are a softmax over the chosen logits if `over_chosen`, and otherwise over all `size`
// logits. Any non-finite logit makes all the weights NaN.
KVLAB_HD inline void RouteToken(const float* logits, int size, int count, bool over_chosen,
                                int32_t* chosen, float* weights) {
  bool finite = true;
  for (int i = 0; i < size; ++i) finite &= IsFinite(logits[i]);
  for (int place = 0, last = -1; place < count; ++place) {
    const float ceiling = last < 0 ? INFINITY : logits[last];
    int best = place;
    float largest = -INFINITY;
    for (int i = 0; finite && i < size; ++i) {
      if (logits[i] <= largest || logits[i] > ceiling || (logits[i] == ceiling && i <= last))
        continue;
      largest = logits[i];
      best = i;
    }
    chosen[place] = last = best;
  }
  const float top = logits[chosen[0]];
  float sum = finite ? 0 : NAN;
  for (int i = 0; i < (over_chosen ? count : size); ++i) {
    sum += expf(logits[over_chosen ? chosen[i] : i] - top);
  }
  for (int i = 0; i < count; ++i) weights[i] = expf(logits[chosen[i]] - top) / sum;
}

// The log of the factor by which one token shrinks a DeltaNet head's recurrent state. `a` is
// computed from the token, and the other two arguments are the head's learned parameters.
KVLAB_HD inline float LogDecay(float a, float a_log, float dt_bias) {
  const float x = a + dt_bias;
  return -expf(a_log) * (x > 20 ? x : log1pf(expf(x)));
}

}  // namespace kvlab
