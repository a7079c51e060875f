#pragma once

#include "engine/quant/group.h"

namespace kvlab {

// The grid of OSCAR, a published cache format. Its levels run evenly from a group's minimum to its
// maximum, after magnitudes are clipped to their kPercent-th percentile to keep the step small.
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
