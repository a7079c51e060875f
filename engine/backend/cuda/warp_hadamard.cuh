#pragma once

#include "engine/backend/cuda/elements.cuh"
#include "engine/quant/hadamard.h"

namespace kvlab::cuda {

// Applies HadamardInPlace(), with its order of operations, to each block of `width` channels of a
// vector in shared memory. The whole warp must call it. A lane touches only every 32nd channel,
// starting from its own number, so steps that pair channels less than 32 apart use warp shuffles.
__device__ inline void WarpHadamard(float* x, int dim, int width) {
  if (width == 0) return;
  const int lane = threadIdx.x % kWarp;
  for (int first = 0; first < dim; first += kWarp) {
    const int i = first + lane;
    float value = i < dim ? x[i] : 0;
    for (int gap = 1; gap < width && gap < kWarp; gap *= 2) {
      const float other = __shfl_xor_sync(kAllLanes, value, gap);
      value = (lane & gap) == 0 ? value + other : other - value;
    }
    if (i < dim) x[i] = value;
  }

  for (int gap = kWarp; gap < width; gap *= 2) {
    for (int i = lane; i < dim; i += kWarp) {
      if ((i & gap) != 0) continue;
      const float first = x[i];
      const float second = x[i + gap];
      x[i] = first + second;
      x[i + gap] = first - second;
    }
  }

  const float scale = HadamardScale(width);
  for (int i = lane; i < dim; i += kWarp) x[i] *= scale;
}

}  // namespace kvlab::cuda
