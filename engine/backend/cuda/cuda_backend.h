#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "engine/backend/backend.h"

// The rest of kvlab includes only this header and cards.h, neither of which needs a CUDA toolkit.
namespace kvlab {

struct CudaOptions {
  int device = 0;
  Type type = Type::kBf16;
  int64_t scratch_bytes = 128 << 20;
  // Turns bf16's fast kernels on or off. By default all are on, but cuDNN only where it is faster.
  std::map<FastKernel, bool> kernels;
  std::string cudnn_file;  // If it is empty, the dynamic loader searches for cuDNN.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

// What cuBLAS's manual recommends for the largest card.
inline constexpr int64_t kBlasWorkspaceBytes = 32 << 20;

// These are the same on every card, so that memory can be planned without one.
inline BackendTraits CudaTraits(const CudaOptions& options) {
  return {.type = options.type,
          .discrete = true,
          // This gives the attention of Qwen3.5-4B eight full waves of blocks on an RTX 3080.
          .token_tile = 4352,
          .vocab_tile = 8192,
          .scratch_bytes = options.scratch_bytes + kBlasWorkspaceBytes};
}

// Fails with kUnavailable and the reason: a build without CUDA, no driver, no such device, or a
// card that the build has no code for.
std::unique_ptr<Backend> MakeCudaBackend(const CudaOptions& options);

}  // namespace kvlab
