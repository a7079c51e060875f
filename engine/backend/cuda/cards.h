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

// Returns the UUID of each visible card in hexadecimal, in the order of CUDA's indices. Unlike an
// index, a UUID does not depend on CUDA_VISIBLE_DEVICES. It opens no card. Fails with kUnavailable.
std::vector<std::string> CudaCardIds();

// Opens the card, and returns the free memory that the driver then reports.
int64_t CudaFreeBytes(int device);

}  // namespace kvlab
