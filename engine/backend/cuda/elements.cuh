#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/backend/cuda/instructions.cuh"
#include "engine/backend/cuda/launch.cuh"
#include "engine/backend/views.h"

// Helpers for converting, loading and reducing the kernels' two element types, float and Bf16.
namespace kvlab::cuda {

struct Bf16 {
  uint16_t bits;
};

__device__ inline float ToFloat(float x) { return x; }
__device__ inline float ToFloat(Bf16 x) { return __uint_as_float(uint32_t{x.bits} << 16); }

// Returns, as a float, the first (`index` 0) or second of the two bf16 numbers packed in `pair`.
__device__ inline float HalfOf(uint32_t pair, int index) {
  return __uint_as_float(index == 0 ? pair << 16 : pair & 0xffff0000);
}

template <typename T>
__device__ inline T FromFloat(float x) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return x;
  } else {
    return {static_cast<uint16_t>(PackPair(x, 0))};
  }
}

// Calls `body` with a value of the C++ type that `type` stands for.
template <typename Body>
void WithType(Type type, const Body& body) {
  if (type == Type::kF32) {
    body(float{});
  } else {
    body(Bf16{});
  }
}

// A short array that is aligned to its total size, so that vector instructions can load and store
// it.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T items[kCount];
};

// Whether every vector of `x` starts at a multiple of `bytes`.
inline bool IsAligned(const Heads& x, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(x.data) % bytes == 0 &&
         x.token_stride * SizeOf(x.type) % bytes == 0 &&
         x.head_stride * SizeOf(x.type) % bytes == 0;
}

// Sums `x` within each group of `kLanes` neighbouring lanes. Every lane of a group gets exactly the
// same result. The whole warp must call it.
template <int kLanes = kWarp, typename T>
__device__ inline T WarpSum(T x) {
  for (int gap = kLanes / 2; gap > 0; gap /= 2) x += __shfl_xor_sync(kAllLanes, x, gap);
  return x;
}

// Like WarpSum(), but returns the maximum. It ignores NaNs.
template <int kLanes = kWarp>
__device__ inline float WarpMax(float x) {
  for (int gap = kLanes / 2; gap > 0; gap /= 2) x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, gap));
  return x;
}

}  // namespace kvlab::cuda
