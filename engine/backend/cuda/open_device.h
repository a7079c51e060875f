#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace kvlab::cuda {

// kvlab leaves this much GPU memory free for the driver to load kernels and round up allocations.
inline constexpr int64_t kReserveBytes = 256 << 20;

// Makes `device` current on this thread, and checks that it can run this build's kernels. Fails
// with kUnavailable and the reason.
cudaDeviceProp OpenDevice(int device);

int64_t DriverFreeBytes();

// Launches a kernel that does nothing. It throws if kvlab was not compiled for the current GPU.
void LaunchEmptyKernel(cudaStream_t stream);

}  // namespace kvlab::cuda
