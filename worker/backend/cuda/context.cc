#include "worker/backend/cuda/context.h"

#include "common/error.h"

namespace kvlab::cuda {

void Check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // Otherwise cuBLAS could take this error for one of its own.
  cudaGetLastError();
  Fail(status == cudaErrorMemoryAllocation ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable,
       "CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

void Check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // cuBLAS's own status hides the cause, such as no memory to load a kernel into.
  Check(cudaGetLastError(), what);
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable,
       "cuBLAS failed in {}: {}", what, cublasGetStatusString(status));
}

}  // namespace kvlab::cuda
