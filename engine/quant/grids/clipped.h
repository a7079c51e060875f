#pragma once

#include "engine/quant/group.h"

namespace kvlab {

// OSCAR's grid. It works like ZeroPointGrid, but first clips the group's magnitudes to their
// kPercent-th percentile, so that a few large values do not stretch the step.
template <int kPercent>
class ClippedGrid {
 public:
  KVLAB_HD ClippedGrid(const Group& group, const GridSettings& settings)
      : top_(static_cast<float>((1 << settings.bits) - 1)) {
    const float limit = group.Largest(group.size() - group.size() * kPercent / 100);
    const auto [low, high] = group.Bounds();
    zero_ = RoundToFp16(Clamp(low, -limit, limit));
    step_ = RoundToFp16((Clamp(high, -limit, limit) - Clamp(low, -limit, limit)) / top_);
  }

  KVLAB_HD float RoundTrip(float x) const {
    return zero_ + NearestCode(x - zero_, step_, 0, top_) * step_;
  }

 private:
  float top_;
  float zero_;
  float step_;
};

}  // namespace kvlab
