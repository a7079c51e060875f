#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/split_mix.h"
#include "common/quantizer/window.h"

// The ways to sort tokens into groups by their keys, for a ledger or a probe.
namespace kvlab {

// Bit i is set where direction i of the rotated key is positive.
KVLAB_HD inline int SignGroup(const float* rotated_key, int bits) {
  int group = 0;
  for (int i = 0; i < bits; ++i) group |= (rotated_key[i] > 0 ? 1 : 0) << i;
  return group;
}

// Summed in the order of the directions, which fixes the rounding.
KVLAB_HD inline float SquaredDistance(const float* x, const float* y, int dim) {
  float sum = 0;
  for (int i = 0; i < dim; ++i) sum += (x[i] - y[i]) * (x[i] - y[i]);
  return sum;
}

// The first on a tie. The centroids lie `stride` apart.
KVLAB_HD inline int NearestCentroid(const float* key, int dim, const float* centroids, int count,
                                    int64_t stride) {
  int nearest = 0;
  float least = INFINITY;
  for (int centroid = 0; centroid < count; ++centroid) {
    const float distance = SquaredDistance(key, centroids + centroid * stride, dim);
    if (distance < least) {
      least = distance;
      nearest = centroid;
    }
  }
  return nearest;
}

// It knows nothing of the key.
inline int RandomGroup(int64_t position, int count) {
  return static_cast<int>(SplitMix64(position) % count);
}

}  // namespace kvlab
