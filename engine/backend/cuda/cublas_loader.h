#pragma once

#include <string>

// cuBLAS is opened at its first call, so that one build also starts on a machine without it. The
// source defines each function of cuBLAS that kvlab calls, as a call of the library's own.
namespace kvlab::cuda {

// A handle that is never closed. Fails with kUnavailable and what to install.
void* OpenCublas(const std::string& file);

}  // namespace kvlab::cuda
