#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <string_view>

namespace kvlab::cuda {

class CudnnAttention;

// What the operations need of an open device. It owns nothing.
struct Context {
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;  // Bound to `stream`, with host scalars and no TF32.
  // Device memory that any operation may overwrite, aligned like a Buffer. An operation that needs
  // more splits its work into parts.
  void* scratch = nullptr;
  int64_t scratch_bytes = 0;
  bool fused_attention = true;
  CudnnAttention* cudnn = nullptr;  // Null unless it is in use.
};

// The least that Context::scratch_bytes may be.
inline constexpr int64_t kSmallestScratch = 1 << 20;

// The most shared memory that a block can have on sm_86, the smallest of the supported cards.
inline constexpr int kMaxSharedBytes = 99 * 1024;

// Unless `status` is success, these fail with kOutOfMemory or kUnavailable and name `what`.
void Check(cudaError_t status, std::string_view what);
void Check(cublasStatus_t status, std::string_view what);

}  // namespace kvlab::cuda
