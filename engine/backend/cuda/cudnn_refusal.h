#pragma once

#include <string>

#include "common/base/error.h"

// Apart from cudnn_library.h, which kernels include: nvcc cannot compile Debian 12's fmt.
namespace kvlab::cuda::cudnn {

// cuDNN will not do what was asked, and would say so again.
struct Refusal : Error {
  explicit Refusal(const std::string& message) : Error(ErrorKind::kUnavailable, message) {}
};

}  // namespace kvlab::cuda::cudnn
