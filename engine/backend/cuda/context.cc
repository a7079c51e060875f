#include "engine/backend/cuda/context.h"

#include "common/base/error.h"
#include "engine/backend/cuda/open_device.h"

namespace kvlab::cuda {

void Check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // Clears CUDA's last error, so that a later call does not report it as its own.
  cudaGetLastError();
  Fail(status == cudaErrorMemoryAllocation ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable,
       "CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

void Check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // cuBLAS's status does not give the cause, and cudaGetLastError() cannot see cuBLAS's errors. So
  // this checks directly whether the device has failed, or has too little memory to load a kernel.
  Check(cudaDeviceSynchronize(), what);
  const bool full = status == CUBLAS_STATUS_ALLOC_FAILED || DriverFreeBytes() < kReserveBytes;
  Fail(full ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable, "cuBLAS failed in {}: {}", what,
       cublasGetStatusString(status));
}

}  // namespace kvlab::cuda
