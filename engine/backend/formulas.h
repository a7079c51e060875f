#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "engine/quant/half.h"
#include "engine/quant/nf4_levels.h"
#include "engine/quant/stored_matrix.h"

// Scalar arithmetic of the model that every backend shares.
namespace kvlab {

KVLAB_HD inline float Nf4Weight(int code, float absmax) {
  return Bf16ToFloat(FloatToBf16(Nf4Level(code) * absmax));
}

// Weight `index`, counted row by row.
KVLAB_HD inline float StoredWeight(const StoredMatrix& weights, int64_t index) {
  const auto* bytes = static_cast<const uint8_t*>(weights.data);
  if (weights.encoding == Encoding::kNf4) {
    const int pair = bytes[index / 2];
    return Nf4Weight(index % 2 == 0 ? pair >> 4 : pair & 15, weights.absmax[index / kNf4Block]);
  }
  if (weights.encoding == Encoding::kF32) {
    float weight = 0;
    memcpy(&weight, bytes + 4 * index, sizeof weight);
    return weight;
  }
  uint16_t half = 0;
  memcpy(&half, bytes + 2 * index, sizeof half);
  return weights.encoding == Encoding::kBf16 ? Bf16ToFloat(half) : Fp16ToFloat(half);
}

// RMSNorm's factor. An overflowed sum gives NaN, where a factor of 0 would hide it.
KVLAB_HD inline float NormFactor(float sum_of_squares, int dim, float epsilon) {
  if (!IsFinite(sum_of_squares)) return NAN;
  return 1.0F / sqrtf(sum_of_squares / static_cast<float>(dim) + epsilon);
}

KVLAB_HD inline float Sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }

// The log of the factor by which a DeltaNet head's state shrinks at one token.
KVLAB_HD inline float LogDecay(float a, float a_log, float dt_bias) {
  const float x = a + dt_bias;
  return -expf(a_log) * (x > 20 ? x : log1pf(expf(x)));
}

}  // namespace kvlab
