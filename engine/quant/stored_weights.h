#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "engine/quant/half.h"
#include "engine/quant/nf4_levels.h"
#include "engine/quant/stored_matrix.h"

// Dequantizes single weights, with the same result on every backend.
namespace kvlab {

KVLAB_HD inline float Nf4Weight(int code, float absmax) {
  return Bf16ToFloat(FloatToBf16(Nf4Level(code) * absmax));
}

KVLAB_HD inline float Nf4Scale(const StoredMatrix& weights, int64_t block) {
  return static_cast<const float*>(weights.scales)[block];
}

// Returns the weight at row-major position `index`. `weights.flat()` must be true.
KVLAB_HD inline float StoredWeight(const StoredMatrix& weights, int64_t index) {
  const auto* bytes = static_cast<const uint8_t*>(weights.data);
  if (weights.encoding == Encoding::kNf4) {
    const int pair = bytes[index / 2];
    return Nf4Weight(index % 2 == 0 ? pair >> 4 : pair & 15, Nf4Scale(weights, index / kNf4Block));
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

// Decodes an 8-bit E4M3 float. Its bits, shifted into an fp16, give 2^-8 times its value.
KVLAB_HD inline float Fp8Weight(unsigned code) {
  if ((code & 0x7f) == 0x7f) return NAN;
  return 256 * Fp16ToFloat(static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7f) << 7));
}

// Returns 2^(exponent - 127). MXFP4 defines the exponent 255 as NaN, but here it gives infinity.
KVLAB_HD inline float Mxfp4Scale(unsigned exponent) {
  return exponent == 0 ? 0x1p-127F : FloatOfBits(exponent << 23);
}

// The low 4 bits of `code` are an E2M1 float. Moving its sign, exponent and mantissa into the
// fields of an fp16 gives that float times 2^-14.
KVLAB_HD inline float Mxfp4Weight(unsigned code, unsigned exponent) {
  const float scale = Mxfp4Scale(exponent);
  return 0x1p14F * Fp16ToFloat(static_cast<uint16_t>((code & 8) << 12 | (code & 7) << 9)) * scale;
}

KVLAB_HD inline int64_t StoredRow(const StoredMatrix& weights, int64_t row) {
  if (!weights.interleaved) return row;
  return 2 * row < weights.rows ? 2 * row : 2 * row - weights.rows + 1;
}

// Returns one weight of a matrix, which need not be flat(). The matrix must not have a `decoder`
// (see StoredMatrix::WithData()).
KVLAB_HD inline float WeightAt(const StoredMatrix& weights, int64_t row, int col) {
  row = StoredRow(weights, row);
  const int64_t index = weights.transposed ? col * weights.rows + row : row * weights.cols + col;
  const auto* bytes = static_cast<const uint8_t*>(weights.data);
  if (weights.encoding == Encoding::kMxfp4) {
    return Mxfp4Weight(bytes[index / 2] >> (index % 2 * 4),
                       static_cast<const uint8_t*>(weights.scales)[index / kMxfp4Block]);
  }
  if (weights.encoding != Encoding::kFp8) return StoredWeight(weights, index);
  const int64_t across = static_cast<int>(weights.cols - 1) / weights.block_cols + 1;
  const int64_t block =
      static_cast<int>(row) / weights.block_rows * across + col / weights.block_cols;
  return Fp8Weight(bytes[index]) * static_cast<const float*>(weights.scales)[block];
}

}  // namespace kvlab
