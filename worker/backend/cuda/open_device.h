#pragma once

#include <cuda_runtime.h>

namespace kvlab::cuda {

// Makes `device` this thread's, once it has run a kernel of this build. Fails with kUnavailable
// and the reason.
cudaDeviceProp OpenDevice(int device);

// Fails on a card that the build has no code for.
void LaunchEmptyKernel(cudaStream_t stream);

}  // namespace kvlab::cuda
