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
  // cuBLAS's status hides the cause, and its copy of the runtime keeps its last error to itself. So
  // ask the device: the context may be lost, or have no room to load a kernel into.
  size_t free = 0;
  size_t total = 0;
  Check(cudaDeviceSynchronize(), what);
  Check(cudaMemGetInfo(&free, &total), what);
  const bool full =
      status == CUBLAS_STATUS_ALLOC_FAILED || static_cast<int64_t>(free) < kReserveBytes;
  Fail(full ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable, "cuBLAS failed in {}: {}", what,
       cublasGetStatusString(status));
}

}  // namespace kvlab::cuda
