#include "engine/backend/cuda/context.h"

#include "common/base/error.h"
#include "engine/backend/cuda/open_device.h"

namespace kvlab::cuda {

void Check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // Otherwise a later call could report this error as its own.
  cudaGetLastError();
  Fail(status == cudaErrorMemoryAllocation ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable,
       "CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

void Check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // cuBLAS's status hides the cause, and its own copy of the runtime holds the last error. So this
  // asks the device whether the context is lost, or has no memory left to load a kernel into.
  Check(cudaDeviceSynchronize(), what);
  const bool full = status == CUBLAS_STATUS_ALLOC_FAILED || DriverFreeBytes() < kReserveBytes;
  Fail(full ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable, "cuBLAS failed in {}: {}", what,
       cublasGetStatusString(status));
}

}  // namespace kvlab::cuda
