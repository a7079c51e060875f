#pragma once

#include <cstdint>

#include "worker/backend/backend.h"

// The CPU backend's inner loops, each compiled for several instruction sets and chosen at run time.
// They run on the calling thread and need no alignment.
namespace kvlab::simd {

// out = x * NormFactor() * weight
void Normalize(const float* x, const float* weight, int size, float epsilon, float* out);

void Gate(const float* gate, Activation activation, int size, float* x);

// One row of Backend::CausalConv; the rows of `x` lie `stride` apart.
void ConvolveRow(const float* x, int64_t stride, const float* weight, int taps, int size,
                 float* out);

// May pass over a NaN.
float Max(const float* x, int size);

// x = exp(x - shift). Returns the sum.
float ExpAndSum(float* x, int size, float shift);

// sums += factor * x
void AddScaled(const float* x, double factor, int size, double* sums);

// Scores one token's logits, but for the true token's.
TokenScore ScoreRow(const float* reference, const float* arm, int size, int32_t first_id);

// A column of a DeltaNet state depends on no other, so a head is run as strips this wide, each of
// which stays in the first-level cache.
inline constexpr int kDeltaStrip = 32;

// What all strips of a head share at one token.
struct DeltaStep {
  float decay;
  float beta;
  float key_dot_query;
};

// The delta rule for the strip of `head` that starts at `first_column`. `steps` is [tile].
void DeltaRuleStrip(const DeltaRuleCall& call, int head, int first_column, const DeltaStep* steps);

float Dot(const float* x, const float* y, int size);

}  // namespace kvlab::simd
