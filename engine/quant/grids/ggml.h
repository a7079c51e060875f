#pragma once

#include <cfloat>

#include "engine/quant/group.h"

// llama.cpp's cache types, with the same arithmetic as its reference quantizers. A value is
// quantized by multiplying by 1 / scale in fp32, but dequantized with the scale rounded to fp16.
namespace kvlab {

// Returns 1 / scale, or 0 if that is not finite. A scale that is small enough to make the division
// overflow rounds to 0 in fp16 anyway.
KVLAB_HD inline float Reciprocal(float scale) {
  const float inverse = 1 / scale;
  return IsFinite(inverse) ? inverse : 0.0F;
}

// Rounds x down, and clamps it to 0 .. top.
KVLAB_HD inline float TruncatedCode(float x, float top) {
  const float nearest = NearestCode(x, 1, 0, top);
  return nearest > x && nearest > 0 ? nearest - 1 : nearest;
}

// llama.cpp's q8_0 has the codes -127 .. 127. Ties are rounded away from zero.
class GgmlSymmetricGrid {
 public:
  KVLAB_HD GgmlSymmetricGrid(const Group& group, const GridSettings& /*settings*/) {
    const float scale = fabsf(group[group.Peak()]) / kTop;
    inverse_ = Reciprocal(scale);
    step_ = RoundToFp16(scale);
  }

  KVLAB_HD GroupScales scales() const { return {step_}; }
  KVLAB_HD float RoundTrip(float x) const {
    const float magnitude = fabsf(x * inverse_);
    const float whole = TruncatedCode(magnitude, kTop);
    const float code = magnitude - whole >= 0.5F ? whole + 1 : whole;
    return (x < 0 ? 0 - code : code) * step_;
  }

 private:
  static constexpr float kTop = 127;

  float inverse_;
  float step_;
};

// In llama.cpp's q4_0 and q5_0, the scale is chosen so that the group's value of largest magnitude
// gets the lowest code. A value midway between two codes gets the higher code.
class GgmlSignedGrid {
 public:
  KVLAB_HD GgmlSignedGrid(const Group& group, const GridSettings& settings)
      : half_(static_cast<float>(1 << (settings.bits - 1))) {
    const float scale = group[group.Peak()] / -half_;
    inverse_ = Reciprocal(scale);
    step_ = RoundToFp16(scale);
  }

  KVLAB_HD GroupScales scales() const { return {step_}; }
  KVLAB_HD float RoundTrip(float x) const {
    return (TruncatedCode(x * inverse_ + (half_ + 0.5F), 2 * half_ - 1) - half_) * step_;
  }

 private:
  float half_;
  float inverse_;
  float step_;
};

// In llama.cpp's q4_1 and q5_1, the codes run from the group's minimum to its maximum. A value
// midway between two codes gets the higher code.
class GgmlZeroPointGrid {
 public:
  KVLAB_HD GgmlZeroPointGrid(const Group& group, const GridSettings& settings)
      : top_(static_cast<float>((1 << settings.bits) - 1)) {
    const auto [low, high] = group.Bounds();
    const float scale = (high - low) / top_;
    low_ = low;
    inverse_ = Reciprocal(scale);
    zero_ = RoundToFp16(low);
    step_ = RoundToFp16(scale);
  }

  KVLAB_HD GroupScales scales() const { return {step_, zero_}; }
  KVLAB_HD float RoundTrip(float x) const {
    // x - low_ can overflow fp32, and `inverse_` is then 0. The clamp avoids 0 times infinity.
    const float above = Clamp(x - low_, 0, FLT_MAX);
    return TruncatedCode(above * inverse_ + 0.5F, top_) * step_ + zero_;
  }

 private:
  float top_;
  float low_;
  float inverse_;
  float zero_;
  float step_;
};

// llama.cpp's iq4_nl has sixteen unevenly spaced levels. The value of largest magnitude maps to the
// lowest level. The scale is then refitted by least squares, weighting each value by its square.
class Iq4NlGrid {
 public:
  KVLAB_HD Iq4NlGrid(const Group& group, const GridSettings& /*settings*/) {
    const float peak = group[group.Peak()];
    if (fabsf(peak) < kLeastPeak) return;
    const float scale = peak / -127;
    inverse_ = 1 / scale;
    float products = 0;
    float squares = 0;
    for (int i = 0; i < group.size(); ++i) {
      if (group.IsOutlier(i)) continue;
      const float level = Level(group[i]);
      const float weighted = group[i] * group[i] * level;
      products += weighted * group[i];
      squares += weighted * level;
    }
    step_ = RoundToFp16(fabsf(scale) < kSaturatedScale ? products / squares : scale);
  }

  KVLAB_HD GroupScales scales() const { return {step_}; }
  KVLAB_HD float RoundTrip(float x) const { return Level(x) * step_; }

 private:
  static constexpr float kLeastPeak = 1e-15F;
  // A scale this large is clamped to fp16's maximum whether or not it is refitted by least squares.
  // So the refit is skipped, since its sums could overflow.
  static constexpr float kSaturatedScale = 1e6F;

  // Returns the level nearest to x / scale, or the higher level if two are equally near. It adds up
  // the differences between levels, which avoids branches and table lookups.
  KVLAB_HD float Level(float x) const {
    constexpr int kLevels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
    const float scaled = x * inverse_;
    int level = kLevels[0];
    for (int i = 1; i < 16; ++i) {
      const bool reached = scaled >= static_cast<float>(kLevels[i - 1] + kLevels[i]) / 2;
      level += static_cast<int>(reached) * (kLevels[i] - kLevels[i - 1]);
    }
    return static_cast<float>(level);
  }

  float inverse_ = 0;
  float step_ = 0;
};

}  // namespace kvlab
