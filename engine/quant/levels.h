#pragma once

#include "engine/quant/group.h"

namespace kvlab {

// Returns the level nearest to x, the lower on a tie. `settings.dictionary` must hold 2^bits levels
// in ascending order.
KVLAB_HD inline float NearestLevel(float x, const GridSettings& settings) {
  const float* level = settings.dictionary;
  for (int step = settings.dictionary_size / 2; step > 0; step /= 2) {
    level += x > (level[step - 1] + level[step]) / 2 ? step : 0;
  }
  return *level;
}

}  // namespace kvlab
