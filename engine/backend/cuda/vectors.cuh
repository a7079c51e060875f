#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "engine/backend/cuda/elements.cuh"

// Helpers that divide vectors among threads. Threads with the same threadIdx.y share one vector.
// Each loads a few adjacent elements (a Pack) in one instruction, and threadIdx.x selects which.
namespace kvlab::cuda {

inline constexpr int kVectorThreads = 128;
inline constexpr int kPackBytes = 16;

// Returns the launch shape for `vectors` vectors of `packs` loads each. The number of threads for a
// vector is a power of two, so that several short vectors can share a warp.
inline LaunchShape VectorShape(int64_t vectors, int packs, int64_t shared_bytes = 0) {
  const unsigned lanes = std::bit_ceil<unsigned>(std::min(packs, kVectorThreads));
  const unsigned rows = kVectorThreads / lanes;
  return {dim3(DivideUp(vectors, rows)), dim3(lanes, rows), shared_bytes};
}

// Returns the index of the vector that this thread works on. The caller must check that it exists.
__device__ inline int64_t VectorIndex() { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

struct VectorPlace {
  int64_t token;
  int head;
};

__device__ inline VectorPlace PlaceIn(const Heads& x) {
  return {VectorIndex() / x.heads, static_cast<int>(VectorIndex() % x.heads)};
}

template <int kCount>
__device__ inline int FirstChannel() {
  return threadIdx.x * kCount;
}

template <int kCount>
__device__ inline int ChannelStep() {
  return blockDim.x * kCount;
}

// The number of elements of the widest of `Types` that fit in one 16-byte load.
template <typename... Types>
inline constexpr int kPackCount = kPackBytes / std::max({sizeof(Types)...});

// Calls `body` with the number of elements to load at a time, as a std::integral_constant. That is
// kCount if the sizes and alignments of `views` and `floats` allow it, and otherwise 1.
template <int kCount, typename Body>
void WithPackCount(std::initializer_list<Heads> views, const float* floats, const Body& body) {
  const auto fits = [](const Heads& x) {
    return x.dim % kCount == 0 && IsAligned(x, kCount * SizeOf(x.type));
  };
  if (std::all_of(views.begin(), views.end(), fits) &&
      reinterpret_cast<uintptr_t>(floats) % sizeof(Pack<float, kCount>) == 0) {
    body(std::integral_constant<int, kCount>());
  } else {
    body(std::integral_constant<int, 1>());
  }
}

template <int kCount, typename T>
__device__ inline Pack<float, kCount> LoadFloats(const T* from) {
  const Pack<T, kCount> stored = *reinterpret_cast<const Pack<T, kCount>*>(from);
  Pack<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.items[i] = ToFloat(stored.items[i]);
  return values;
}

template <int kCount, typename T>
__device__ inline void StoreFloats(const Pack<float, kCount>& values, T* to) {
  Pack<T, kCount> stored;
#pragma unroll
  for (int i = 0; i < kCount; ++i) stored.items[i] = FromFloat<T>(values.items[i]);
  *reinterpret_cast<Pack<T, kCount>*>(to) = stored;
}

}  // namespace kvlab::cuda
