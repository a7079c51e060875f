#pragma once

#include "engine/quant/group.h"

namespace kvlab {

// Returns the nearest to x of the 2^bits ascending levels in `settings`, the lower on a tie.
KVLAB_HD inline float NearestLevel(float x, const GridSettings& settings) {
  const float* level = settings.dictionary;
  for (int step = settings.dictionary_size / 2; step > 0; step /= 2) {
    level += x > (level[step - 1] + level[step]) / 2 ? step : 0;
  }
  return *level;
}

}  // namespace kvlab
