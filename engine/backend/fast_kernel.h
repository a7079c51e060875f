#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kvlab {

// Optional CUDA kernels that are faster than the general ones at some sizes, but round differently.
enum class FastKernel : uint8_t { kAttention, kDeltaNet, kCudnn };

inline constexpr std::array kFastKernels = {FastKernel::kAttention, FastKernel::kDeltaNet,
                                            FastKernel::kCudnn};

// The kernel's name in the --kernels flag.
constexpr std::string_view NameOf(FastKernel kernel) {
  constexpr std::array<std::string_view, 3> kNames = {"attention", "delta-net", "cudnn"};
  return kNames[static_cast<size_t>(kernel)];
}

// An attention call uses cuDNN only if at least kFewestCudnnKeys keys are visible to all of its
// queries. The number of keys passed to cuDNN is a multiple of kCudnnKeyStep.
inline constexpr int64_t kFewestCudnnKeys = 1024;
inline constexpr int64_t kCudnnKeyStep = 256;

}  // namespace kvlab
