#pragma once

#include <cstdint>

#include "engine/backend/backend.h"

// The CPU backend's inner loops, each compiled for several instruction sets and chosen at run time.
// They run on the calling thread and need no alignment.
namespace kvlab::simd {

// Defines a function as a call of its form for the best instruction set.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KVLAB_DISPATCH(Result, Name, parameters, arguments) \
  HWY_EXPORT(Name);                                         \
  Result Name parameters { return HWY_DYNAMIC_DISPATCH(Name) arguments; }
// NOLINTEND(bugprone-macro-parentheses)

// out = x * NormFactor() * weight
void Normalize(const float* x, const float* weight, int size, float epsilon, float* out);

void Gate(const float* gate, Activation activation, int size, float* x);

void SoftCap(float cap, int size, float* x);

// One row of Backend::CausalConv; the rows of `x` lie `stride` apart.
void ConvolveRow(const float* x, int64_t stride, const float* weight, int taps, int size,
                 float* out);

float SquaredLength(const float* x, int size);

// May pass over a NaN.
float Max(const float* x, int size);

// x = exp(x - shift). Returns the sum.
float ExpAndSum(float* x, int size, float shift);

// sums += factor * x
void AddScaled(const float* x, double factor, int size, double* sums);

// Scores one token's logits, but for the true token's.
TokenScore ScoreRow(const float* reference, const float* arm, int size, int32_t first_id);

}  // namespace kvlab::simd
