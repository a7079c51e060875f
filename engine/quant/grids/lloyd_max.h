#pragma once

#include "engine/quant/levels.h"

namespace kvlab {

// TurboQuant's grid: the Lloyd-Max levels of N(0, 1), scaled by the group's root mean square. What
// is stored is the group's norm, in fp16.
class LloydMaxGrid {
 public:
  KVLAB_HD LloydMaxGrid(const Group& group, const GridSettings& settings) : settings_(settings) {
    int count = 0;
    float squares = 0;
    for (int i = 0; i < group.size(); ++i) {
      if (group.IsOutlier(i)) continue;
      ++count;
      squares += group[i] * group[i];
    }
    scale_ = RoundToFp16(sqrtf(squares)) / sqrtf(static_cast<float>(count));
  }

  // At a scale of 0 the quotient may be NaN, which still picks a level.
  KVLAB_HD float RoundTrip(float x) const { return NearestLevel(x / scale_, settings_) * scale_; }

 private:
  GridSettings settings_;
  float scale_;
};

}  // namespace kvlab
