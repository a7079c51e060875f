#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/split_mix.h"
#include "common/quantizer/window.h"

// Ways to cluster tokens by their keys. Error feedback, for example, carries a token's rounding
// error over to the next token of the same cluster.
namespace kvlab {

// Returns a group number whose bit i is set if channel i of the Hadamard-rotated key is positive.
KVLAB_HD inline int SignGroup(const float* rotated_key, int bits) {
  int group = 0;
  for (int i = 0; i < bits; ++i) group |= (rotated_key[i] > 0 ? 1 : 0) << i;
  return group;
}

// The sum is in the order of the channels, so that every backend rounds alike.
KVLAB_HD inline float SquaredDistance(const float* x, const float* y, int dim) {
  float sum = 0;
  for (int i = 0; i < dim; ++i) sum += (x[i] - y[i]) * (x[i] - y[i]);
  return sum;
}

// Returns the nearest centroid, the first on a tie. The centroids lie `stride` apart.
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

// Returns a pseudo-random group that ignores the key, as a baseline for the groupings by key.
inline int RandomGroup(int64_t position, int count) {
  return static_cast<int>(SplitMix64(position) % count);
}

}  // namespace kvlab
