#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace kvlab::cuda {

// This memory is left to the driver, which loads kernels on first use and rounds allocations up.
inline constexpr int64_t kReserveBytes = 256 << 20;

// Makes `device` current on this thread, and checks that it can run this build's kernels. Fails
// with kUnavailable and the reason.
cudaDeviceProp OpenDevice(int device);

// Returns the free memory of this thread's current device.
int64_t DriverFreeBytes();

// Fails on a card that the build has no code for.
void LaunchEmptyKernel(cudaStream_t stream);

}  // namespace kvlab::cuda
