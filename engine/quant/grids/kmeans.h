#pragma once

#include "engine/quant/levels.h"

namespace kvlab {

// KVQuant's grid: an fp16 centre and half-range map the group to [-1, 1], where the levels lie.
class KmeansGrid {
 public:
  // Only RoundTrip() reads the levels, so the code that fits them can pass none and call Unit().
  KVLAB_HD KmeansGrid(const Group& group, const GridSettings& settings) : settings_(settings) {
    const auto [low, high] = group.Bounds();
    centre_ = RoundToFp16((high + low) / 2);
    radius_ = RoundToFp16((high - low) / 2);
  }

  // Maps x to [-1, 1], or to 0 in a constant group. The result is never NaN.
  KVLAB_HD float Unit(float x) const {
    const float unit = Clamp((x - centre_) / radius_, -1, 1);
    return radius_ != 0 && IsFinite(unit) ? unit : 0.0F;
  }

  KVLAB_HD float RoundTrip(float x) const {
    return IsFinite(x) ? centre_ + NearestLevel(Unit(x), settings_) * radius_ : x;
  }

 private:
  GridSettings settings_;
  float centre_;
  float radius_;
};

}  // namespace kvlab
