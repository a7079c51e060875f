#pragma once

#include <string>

// cuBLAS is loaded at its first call, so that the program also starts on a machine without it.
// cublas_loader.cc defines each cuBLAS function that kvlab uses, and forwards it to the library.
namespace kvlab::cuda {

// Opens `stem`.12 or `stem`.13. Either will do, since they agree in all that kvlab calls and each
// has its own CUDA runtime. It prefers the build's version, and skips one that is newer than the
// driver's, `driver_major`. The handle is never closed. Fails with kUnavailable and what to
// install.
void* OpenCublas(const std::string& stem, int driver_major);

}  // namespace kvlab::cuda
