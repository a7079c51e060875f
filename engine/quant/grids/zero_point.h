#pragma once

#include "engine/quant/group.h"

namespace kvlab {

// Asymmetric quantization: the codes 0 .. 2^bits - 1 run from the group's minimum to its maximum.
// The zero point and the step are stored in fp16.
class ZeroPointGrid {
 public:
  KVLAB_HD ZeroPointGrid(const Group& group, const GridSettings& settings)
      : top_(static_cast<float>((1 << settings.bits) - 1)) {
    const auto [low, high] = group.Bounds();
    zero_ = RoundToFp16(low);
    step_ = RoundToFp16((high - low) / top_);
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
