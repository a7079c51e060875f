#pragma once

#include <cstdint>

#include "engine/backend/backend.h"

// The CPU backend's inner loops. Each is compiled for several instruction sets, and the best is
// chosen at run time. They run on the calling thread, and their pointers need not be aligned.
namespace kvlab::simd {

// Writes the RMSNorm of `x`, multiplied by `weight`, to `out`.
void Normalize(const float* x, const float* weight, int size, float epsilon, float* out);

void Gate(const float* gate, Activation activation, int size, float* x);

void SoftCap(float cap, int size, float* x);

// Computes one row of Backend::CausalConv(). The rows of `x` lie `stride` apart.
void ConvolveRow(const float* x, int64_t stride, const float* weight, int taps, int size,
                 float* out);

float SquaredLength(const float* x, int size);

// If `x` contains a NaN, the result may or may not be NaN.
float Max(const float* x, int size);

// Replaces each x[i] by exp(x[i] - shift), and returns the sum of the new values.
float ExpAndSum(float* x, int size, float shift);

void AddScaled(const float* x, double factor, int size, double* sums);

// Computes one token's TokenScore over part of the vocabulary. `reference` and `arm` each hold the
// logits of `size` consecutive token ids, starting at `first_id`. Both `true_logit` fields of the
// result are left as 0.
TokenScore ScoreRow(const float* reference, const float* arm, int size, int32_t first_id);

// The functions below serve the quantizers, and give identical results on every instruction set.
void Rotate(const HadamardRotation& rotation, const float* x, int size, float* out);
// Multiplies `x` by `gain`, and then undoes the rotation.
void RotateBack(const HadamardRotation& rotation, float gain, int size, float* x);
// Whether `x` holds a NaN or a magnitude above `limit`.
bool AnyBeyond(const float* x, int size, float limit);
void CodeRow(const Coding& coding, float* x);

// Writes to `entries` the index of the best scale in `coding.dictionary` for each group of `x`.
void ChooseEntries(const Coding& coding, const float* x, int32_t* entries);

inline constexpr int kCentroidBatch = 64;

// Returns the index of the column of `centroids` that is nearest to `key`. The number of columns
// must be a multiple of kCentroidBatch.
int NearestColumn(const float* key, const Matrix& centroids);

}  // namespace kvlab::simd
