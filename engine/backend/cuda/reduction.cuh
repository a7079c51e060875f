#pragma once

#include "engine/backend/cuda/elements.cuh"

namespace kvlab::cuda {

inline constexpr int kMaxReducedWarps = 8;
inline constexpr int kReductionSharedBytes = 256;

// Reduces each element of `values` across each group of `lanes` neighbouring threads, in a fixed
// order, and gives every thread its group's result. `lanes` must be a power of two. The whole block
// must call it. It overwrites the first kReductionSharedBytes of shared memory.
template <typename T, int kCount, typename Combine>
__device__ inline void Reduce(T (&values)[kCount], int lanes, const Combine& combine) {
  static_assert(kMaxReducedWarps * sizeof values <= kReductionSharedBytes);
  for (int gap = 1; gap < lanes && gap < kWarp; gap *= 2) {
#pragma unroll
    for (T& value : values) value = combine(value, __shfl_xor_sync(kAllLanes, value, gap));
  }
  if (lanes <= kWarp) return;

  T* of_warp = SharedMemory<T>();  // [warps, kCount]
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  if (thread % kWarp == 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) of_warp[thread / kWarp * kCount + i] = values[i];
  }
  __syncthreads();
  const T* own = of_warp + (thread & -lanes) / kWarp * kCount;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = own[i];
    for (int warp = 1; warp < lanes / kWarp; ++warp) {
      values[i] = combine(values[i], own[warp * kCount + i]);
    }
  }
  __syncthreads();
}

template <typename T, int kCount>
__device__ inline void Sum(T (&values)[kCount], int lanes) {
  Reduce(values, lanes, [](T x, T y) { return x + y; });
}

}  // namespace kvlab::cuda
