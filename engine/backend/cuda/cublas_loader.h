#pragma once

#include <string>

// cuBLAS is opened at its first call, so that one build also starts on a machine without it. The
// source defines each function of cuBLAS that kvlab calls, as a call of the library's own.
namespace kvlab::cuda {

// Opens `stem`.12 or `stem`.13, which are alike in all that kvlab calls and each have a CUDA
// runtime of their own. It prefers the build's version, and passes over one that is newer than the
// driver's CUDA, `driver_major`. The handle is never closed. Fails with kUnavailable and what to
// install.
void* OpenCublas(const std::string& stem, int driver_major);

}  // namespace kvlab::cuda
