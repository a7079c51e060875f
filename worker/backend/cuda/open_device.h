#pragma once

#include <cuda_runtime.h>

namespace kvlab::cuda {

// Makes `device` this thread's, once it has run a kernel of this build. Fails with kUnavailable
// and the reason.
cudaDeviceProp OpenDevice(int device);

}  // namespace kvlab::cuda
