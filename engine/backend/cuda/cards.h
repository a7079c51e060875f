#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/error.h"

namespace kvlab {

// Thrown if there is no GPU or driver, or kvlab was built without CUDA. A faulty GPU throws Error.
class NoCard : public Error {
 public:
  explicit NoCard(const std::string& reason)
      : Error(ErrorKind::kUnavailable, "no CUDA device: " + reason) {}
};

// Returns the UUID of each visible GPU in hexadecimal, in the order of CUDA's indices. Unlike an
// index, a UUID does not depend on CUDA_VISIBLE_DEVICES. It creates no CUDA context. If CUDA is
// unusable, it throws an Error of kind kUnavailable.
std::vector<std::string> CudaCardIds();

// Creates a CUDA context on the GPU, and returns the free memory that the driver then reports.
int64_t CudaFreeBytes(int device);

}  // namespace kvlab
