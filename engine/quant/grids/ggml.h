#pragma once

#include <cfloat>

#include "engine/quant/group.h"

// llama.cpp's cache types, with the arithmetic of its reference quantizers: a code comes from the
// reciprocal of the fp32 scale, and is decoded with that scale in fp16.
namespace kvlab {

// Returns 0 in place of infinity. Such a scale rounds to 0 in fp16, so its codes do not matter.
KVLAB_HD inline float Reciprocal(float scale) {
  const float inverse = 1 / scale;
  return IsFinite(inverse) ? inverse : 0.0F;
}

// Rounds x down, and clamps it to 0 .. top.
KVLAB_HD inline float TruncatedCode(float x, float top) {
  const float nearest = NearestCode(x, 1, 0, top);
  return nearest > x && nearest > 0 ? nearest - 1 : nearest;
}

// q8_0 has the codes -127 .. 127, and rounds halves away from zero.
class GgmlSymmetricGrid {
 public:
  KVLAB_HD GgmlSymmetricGrid(const Group& group, const GridSettings& /*settings*/) {
    const float scale = fabsf(group[group.Peak()]) / kTop;
    inverse_ = Reciprocal(scale);
    step_ = RoundToFp16(scale);
  }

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

// q4_0 and q5_0: the largest magnitude gets the lowest code, and halves go to the higher code.
class GgmlSignedGrid {
 public:
  KVLAB_HD GgmlSignedGrid(const Group& group, const GridSettings& settings)
      : half_(static_cast<float>(1 << (settings.bits - 1))) {
    const float scale = group[group.Peak()] / -half_;
    inverse_ = Reciprocal(scale);
    step_ = RoundToFp16(scale);
  }

  KVLAB_HD float RoundTrip(float x) const {
    return (TruncatedCode(x * inverse_ + (half_ + 0.5F), 2 * half_ - 1) - half_) * step_;
  }

 private:
  float half_;
  float inverse_;
  float step_;
};

// q4_1 and q5_1: the codes run from the minimum to the maximum, and halves round up.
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

  KVLAB_HD float RoundTrip(float x) const {
    // If the range overflows fp32, `inverse_` is 0. The clamp then avoids 0 times infinity.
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

// iq4_nl: sixteen uneven levels, the lowest of them for the largest magnitude. The stored scale is
// then refitted to the codes by least squares, with weights x^2.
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

  KVLAB_HD float RoundTrip(float x) const { return Level(x) * step_; }

 private:
  static constexpr float kLeastPeak = 1e-15F;
  // From this scale on, the fp16 scale saturates with or without the refit. The refit is then
  // skipped, since its sums could overflow.
  static constexpr float kSaturatedScale = 1e6F;

  // Returns the nearest level, the higher on a tie. Summing the gaps avoids branches and lookups.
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
