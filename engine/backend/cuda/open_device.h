#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace kvlab::cuda {

// Left to the driver, which loads kernels at their first launch and rounds allocations up.
inline constexpr int64_t kReserveBytes = 256 << 20;

// Makes `device` this thread's, once it has run a kernel of this build. Fails with kUnavailable
// and the reason.
cudaDeviceProp OpenDevice(int device);

// On this thread's device.
int64_t DriverFreeBytes();

// Fails on a card that the build has no code for.
void LaunchEmptyKernel(cudaStream_t stream);

}  // namespace kvlab::cuda
