#pragma once

// What CUDA gives a kernel without an #include.

#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline

// A launch has only the kernel's address to go by, so the bound is written into its code, as one
// leading no-op for each warp.
#if defined(__x86_64__) && !defined(__clang__)
#define KVLAB_SHIM_CHECKS_LAUNCH_BOUNDS
#define __launch_bounds__(threads, ...) \
  __attribute__((patchable_function_entry(((threads) + 31) / 32)))
#else
#define __launch_bounds__(...)
#endif

struct dim3 {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace kvlab::shim {

// `line` tells barriers apart. Returns whether any thread's `vote` was true.
bool SyncBlock(bool vote, int line);
void SyncWarp(unsigned mask);
unsigned Ballot(unsigned mask, bool vote);

enum class Shuffle { kIndex, kXor, kUp, kDown };
uint64_t ShuffleBits(Shuffle kind, unsigned mask, uint64_t bits, int operand, int width);

template <typename T>
T ShuffleValue(Shuffle kind, unsigned mask, T value, int operand, int width) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = ShuffleBits(kind, mask, bits, operand, width);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

// Threads switch only at barriers and collectives, so this is atomic.
template <typename T>
T Exchange(T* target, T value) {
  static_assert(std::is_integral_v<T>, "floating-point atomics have no fixed order");
  const T old = *target;
  *target = value;
  return old;
}

}  // namespace kvlab::shim

inline void __syncthreads(int line = __builtin_LINE()) { kvlab::shim::SyncBlock(false, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return kvlab::shim::SyncBlock(vote != 0, line);
}
inline void __syncwarp(unsigned mask = ~0U) { kvlab::shim::SyncWarp(mask); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return kvlab::shim::Ballot(mask, vote != 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote == 0) == 0; }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return ShuffleValue(kvlab::shim::Shuffle::kIndex, mask, value, lane, width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return ShuffleValue(kvlab::shim::Shuffle::kXor, mask, value, flip, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned gap, int width = 32) {
  return ShuffleValue(kvlab::shim::Shuffle::kUp, mask, value, static_cast<int>(gap), width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned gap, int width = 32) {
  return ShuffleValue(kvlab::shim::Shuffle::kDown, mask, value, static_cast<int>(gap), width);
}

template <typename T>
T atomicAdd(T* target, std::type_identity_t<T> value) {
  return kvlab::shim::Exchange<T>(target, *target + value);
}
template <typename T>
T atomicOr(T* target, std::type_identity_t<T> value) {
  return kvlab::shim::Exchange<T>(target, *target | value);
}
template <typename T>
T atomicMax(T* target, std::type_identity_t<T> value) {
  return kvlab::shim::Exchange<T>(target, *target < value ? value : *target);
}

inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline int __popc(unsigned x) { return std::popcount(x); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned count) {
  return (uint64_t{high} << 32 | low) << count % 32 >> 32;
}
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
// The reciprocal of a huge divisor is flushed to 0.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126F ? x * 0 : x / y; }
// Macros, since the C library declares these names too.
#define __expf(x) exp2f(1.442695041F * (x))
#define __cosf(x) cosf(x)
#define __sinf(x) sinf(x)
#define rsqrtf(x) (1 / sqrtf(x))

// As in CUDA, these pass over a NaN.
template <typename T>
  requires std::is_arithmetic_v<T>
T min(T a, T b) {
  return b < a || a != a ? b : a;  // NOLINT(misc-redundant-expression)
}
template <typename T>
  requires std::is_arithmetic_v<T>
T max(T a, T b) {
  return b > a || a != a ? b : a;  // NOLINT(misc-redundant-expression)
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
