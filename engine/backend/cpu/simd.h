#pragma once

#include <cstdint>

#include "engine/backend/backend.h"

// The CPU backend's inner loops, each compiled for several instruction sets and chosen at run time.
// They run on the calling thread and need no alignment.
namespace kvlab::simd {

// out = x * NormFactor() * weight
void Normalize(const float* x, const float* weight, int size, float epsilon, float* out);

void Gate(const float* gate, Activation activation, int size, float* x);

void SoftCap(float cap, int size, float* x);

// Computes one row of Backend::CausalConv(). The rows of `x` lie `stride` apart.
void ConvolveRow(const float* x, int64_t stride, const float* weight, int taps, int size,
                 float* out);

float SquaredLength(const float* x, int size);

// A NaN may be ignored.
float Max(const float* x, int size);

// x = exp(x - shift). Returns the sum.
float ExpAndSum(float* x, int size, float shift);

// sums += factor * x
void AddScaled(const float* x, double factor, int size, double* sums);

// Summarizes one token's logits. The caller fills in `true_logit`.
TokenScore ScoreRow(const float* reference, const float* arm, int size, int32_t first_id);

// The rest is the arithmetic of engine/quant/, and gives the same bits on every instruction set.
void Hadamard(float* x, int size);
void CodeRow(const Coding& coding, float* x);

// `entries` is [group_count].
void ChooseEntries(const Coding& coding, const float* x, int32_t* entries);

inline constexpr int kCentroidBatch = 64;

// NearestCentroid() with the centroids as columns: [dim, a multiple of kCentroidBatch].
int NearestColumn(const float* key, const Matrix& centroids);

}  // namespace kvlab::simd
