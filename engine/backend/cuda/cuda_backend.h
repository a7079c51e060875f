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
  // Turns optional optimized kernels on or off, which matters only in bf16. A kernel that is not
  // listed is on, except that cuDNN is on only for the GPUs on which it is faster.
  std::map<FastKernel, bool> kernels;
  std::string cudnn_file;  // If it is empty, the dynamic loader searches for cuDNN.
  int64_t shortest_cudnn_span = kShortestCudnnSpan;
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

// The workspace size that cuBLAS's manual recommends for the GPUs that need the most.
inline constexpr int64_t kBlasWorkspaceBytes = 32 << 20;

// GroupedMatMul() cuts its input into cuBLAS products of this many rows, which is as many as cuBLAS
// gives one thread block.
inline constexpr int kGroupRows = 128;

// The traits are the same for every GPU, so that memory can be planned on a machine without one.
inline BackendTraits CudaTraits(const CudaOptions& options) {
  return {.type = options.type,
          .discrete = true,
          // Tokens processed at once. Qwen3.5-4B's attention then has 544 thread blocks, which
          // divide evenly among an RTX 3080's 68 multiprocessors.
          .token_tile = 4352,
          .vocab_tile = 8192,
          .scratch_bytes = options.scratch_bytes + kBlasWorkspaceBytes,
          .group_rows = kGroupRows};
}

// Throws kUnavailable if kvlab was built without CUDA, if the driver or the GPU is missing, or if
// the kernels were not compiled for this GPU.
std::unique_ptr<Backend> MakeCudaBackend(const CudaOptions& options);

}  // namespace kvlab
