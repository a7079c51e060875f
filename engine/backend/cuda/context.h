#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <string_view>

namespace kvlab::cuda {

class CudnnAttention;

// The handles and settings that every CUDA operation is given. It does not own any of them.
struct Context {
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;  // Runs on `stream`, with TF32 off and scalars on the host.
  // Device memory that any operation may overwrite, aligned like a Buffer. An operation that needs
  // more splits its work into parts.
  void* scratch = nullptr;
  int64_t scratch_bytes = 0;
  bool fused_attention = true;
  CudnnAttention* cudnn = nullptr;  // Null if cuDNN is not in use.
};

inline constexpr int64_t kSmallestScratch = 1 << 20;

// A thread block's limit of shared memory on sm_86, which is the lowest among the supported GPUs.
inline constexpr int kMaxSharedBytes = 99 * 1024;

// If `status` is an error, these throw kOutOfMemory or kUnavailable, with `what` in the message.
void Check(cudaError_t status, std::string_view what);
void Check(cublasStatus_t status, std::string_view what);

}  // namespace kvlab::cuda
