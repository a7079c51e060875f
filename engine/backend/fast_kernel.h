#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kvlab {

// Kernels that take some sizes of an operation from the plain ones, and round differently.
enum class FastKernel : uint8_t { kAttention, kDeltaNet, kCudnn };

inline constexpr std::array kFastKernels = {FastKernel::kAttention, FastKernel::kDeltaNet,
                                            FastKernel::kCudnn};

// As --kernels spells it.
constexpr std::string_view NameOf(FastKernel kernel) {
  constexpr std::array<std::string_view, 3> kNames = {"attention", "delta-net", "cudnn"};
  return kNames[static_cast<size_t>(kernel)];
}

// cuDNN takes a call's unmasked keys if there are this many, in whole multiples of the second.
inline constexpr int64_t kFewestCudnnKeys = 1024;
inline constexpr int64_t kCudnnKeyStep = 256;

}  // namespace kvlab
