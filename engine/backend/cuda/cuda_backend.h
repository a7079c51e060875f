#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "engine/backend/backend.h"

// The only header of this folder that the rest of kvlab includes. It needs no CUDA toolkit.
namespace kvlab {

struct CudaOptions {
  int device = 0;
  Type type = Type::kBf16;
  int64_t scratch_bytes = 128 << 20;
  // Whether to use each, in bf16. By default all are used, but cuDNN only on cards where it gains.
  std::map<FastKernel, bool> kernels;
  std::string cudnn_file;  // Empty: wherever the loader finds it.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

// What cuBLAS's manual recommends for the largest card.
inline constexpr int64_t kBlasWorkspaceBytes = 32 << 20;

// The same on every card, so that memory can be planned without one.
inline BackendTraits CudaTraits(const CudaOptions& options) {
  return {.type = options.type,
          .discrete = true,
          // Gives the attention of Qwen3.5-4B eight full waves of blocks on an RTX 3080.
          .token_tile = 4352,
          .vocab_tile = 8192,
          .scratch_bytes = options.scratch_bytes + kBlasWorkspaceBytes};
}

// Fails with kUnavailable and the reason: a build without CUDA, no driver, no such device, or a
// card that the build has no code for.
std::unique_ptr<Backend> MakeCudaBackend(const CudaOptions& options);

}  // namespace kvlab
