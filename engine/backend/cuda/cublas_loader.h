#pragma once

#include <string>

// cuBLAS is loaded at its first call, so that the program also starts on a machine without it.
// cublas_loader.cc defines each cuBLAS function that kvlab uses, and forwards it to the library.
namespace kvlab::cuda {

// Loads the library `stem`.12 or `stem`.13, which are interchangeable for kvlab's calls. It first
// tries the version that kvlab was built with, and skips one above `driver_major`, the driver's
// CUDA version. The library is never closed. On failure, it throws kUnavailable with advice.
void* OpenCublas(const std::string& stem, int driver_major);

}  // namespace kvlab::cuda
