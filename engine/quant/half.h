#pragma once

#include <cstdint>
#include <cstring>

#include "common/quantizer/window.h"

// Conversions of 16-bit floats. They use integer arithmetic, so that every processor rounds alike:
// to nearest, ties to even.
namespace kvlab {

KVLAB_HD inline uint32_t BitsOfFloat(float x) {
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

KVLAB_HD inline float FloatOfBits(uint32_t bits) {
  float x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
}

KVLAB_HD inline bool IsFinite(float x) { return (BitsOfFloat(x) & 0x7f800000U) != 0x7f800000U; }

KVLAB_HD inline float Bf16ToFloat(uint16_t x) { return FloatOfBits(uint32_t{x} << 16); }

KVLAB_HD inline uint16_t FloatToBf16(float x) {
  const uint32_t bits = BitsOfFloat(x);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

KVLAB_HD inline float Fp16ToFloat(uint16_t x) {
  const uint32_t sign = (x & 0x8000U) << 16;
  const uint32_t magnitude = x & 0x7fffU;
  if (magnitude >= 0x7c00U) return FloatOfBits(sign | 0x7f800000U | magnitude << 13);
  if (magnitude >= 0x0400U) return FloatOfBits(sign | ((magnitude << 13) + (112U << 23)));
  return FloatOfBits(sign | BitsOfFloat(static_cast<float>(magnitude) * 0x1p-24F));
}

KVLAB_HD inline uint16_t FloatToFp16(float x) {
  const uint32_t sign = BitsOfFloat(x) >> 16 & 0x8000U;
  const uint32_t bits = BitsOfFloat(x) & 0x7fffffffU;
  uint32_t magnitude = 0;
  if (bits > 0x7f800000U) {
    magnitude = 0x7e00U;
  } else if (bits >= 0x47800000U) {  // From 65,536 up, the result is infinity.
    magnitude = 0x7c00U;
  } else if (bits >= 0x38800000U) {  // 2^-14, the smallest normal fp16 number.
    magnitude = (bits - (112U << 23) + 0xfffU + (bits >> 13 & 1U)) >> 13;
  } else {
    // Floats just above 0.5 lie 2^-24 apart, as fp16's subnormals do. So adding 0.5 rounds the
    // magnitude to a multiple of 2^-24, and subtracting the bits of 0.5 leaves the fp16 bits.
    magnitude = BitsOfFloat(FloatOfBits(bits) + 0.5F) - BitsOfFloat(0.5F);
  }
  return static_cast<uint16_t>(sign | magnitude);
}

// Returns NaN if x is NaN.
KVLAB_HD inline float Clamp(float x, float low, float high) {
  return x < low ? low : (x > high ? high : x);
}

// Rounds to the nearest finite fp16, which is how scales and outliers are stored.
KVLAB_HD inline float RoundToFp16(float x) {
  return Fp16ToFloat(FloatToFp16(Clamp(x, -65504.0F, 65504.0F)));
}

}  // namespace kvlab
