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

// Returns the UUID of each visible GPU in hexadecimal, in the order of CUDA's indices, without
// creating a CUDA context. Unlike an index, a UUID does not depend on CUDA_VISIBLE_DEVICES. Throws
// an Error of kind kUnavailable if CUDA is unusable.
std::vector<std::string> CudaCardIds();

// Creates a CUDA context on the GPU, and returns the free memory that the driver then reports.
int64_t CudaFreeBytes(int device);

}  // namespace kvlab
