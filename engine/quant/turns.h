#pragma once

#include <cmath>

#include "common/quantizer/window.h"

namespace kvlab {

struct Turn {
  float cos;
  float sin;
};

// Returns RoPE's angle for a pair of channels as a part of a full turn, between about -1/2 and 1/2.
// The angle is first rounded to fp32, as models round it.
KVLAB_HD inline float PartOfTurn(float position, float frequency) {
  constexpr float kRounder = 12582912.0F;  // Adding 1.5 * 2^23 rounds to a whole number.
  // The sum of these two is 1 / (2 pi).
  constexpr float kPerRadian = 0.159154937F;
  constexpr float kPerRadianRest = 6.42063831e-9F;
  const float angle = position * frequency;
  const float whole_turns = fmaf(angle, kPerRadian, kRounder) - kRounder;
  return fmaf(angle, kPerRadianRest, fmaf(angle, kPerRadian, -whole_turns));
}

// Returns the cosine and sine of RoPE's fp32 angle, position * frequency, to within 2e-6. Unlike
// the C library's functions, this vectorizes, and gives the same bits on every backend.
KVLAB_HD inline Turn RopeTurn(int position, float frequency) {
  // `x` is half the angle. Taylor series give its sine and cosine, and the double-angle formulas
  // then give the result.
  const float x = 3.14159265F * PartOfTurn(static_cast<float>(position), frequency);
  const float xx = x * x;
  float sin = fmaf(xx, -1.0F / 39916800, 1.0F / 362880);
  sin = fmaf(xx, fmaf(xx, fmaf(xx, sin, -1.0F / 5040), 1.0F / 120), -1.0F / 6);
  sin = x * fmaf(xx, sin, 1.0F);
  float cos = fmaf(xx, -1.0F / 3628800, 1.0F / 40320);
  cos = fmaf(xx, fmaf(xx, fmaf(xx, cos, -1.0F / 720), 1.0F / 24), -0.5F);
  cos = fmaf(xx, cos, 1.0F);
  return {fmaf(-2 * sin, sin, 1.0F), 2 * sin * cos};
}

}  // namespace kvlab
