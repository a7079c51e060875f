#pragma once

#include <string>

#include "common/base/error.h"

// Kernels include cudnn_library.h, and nvcc cannot compile Debian 12's fmt, so this stands apart.
namespace kvlab::cuda::cudnn {

// cuDNN does not support what was asked, so trying again cannot help.
struct Refusal : Error {
  explicit Refusal(const std::string& message) : Error(ErrorKind::kUnavailable, message) {}
};

}  // namespace kvlab::cuda::cudnn
