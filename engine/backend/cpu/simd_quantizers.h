#pragma once

#include <cstdint>

#include "engine/backend/cpu/simd.h"

// The shared quantizer arithmetic on one vector, compiled for several instruction sets as simd.h
// is. All of them give the same bits.
namespace kvlab::simd {

void Hadamard(float* x, int size);
void CodeRow(const Coding& coding, float* x);

// `entries` is [group_count].
void ChooseEntries(const Coding& coding, const float* x, int32_t* entries);

inline constexpr int kCentroidBatch = 64;

// NearestCentroid(), among the columns of `centroids`: [dim, a multiple of kCentroidBatch].
int NearestColumn(const float* key, const Matrix& centroids);

}  // namespace kvlab::simd
