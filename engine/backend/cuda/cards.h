#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/error.h"

namespace kvlab {

// There is no card, driver or CUDA build, as opposed to a card that cannot be used.
class NoCard : public Error {
 public:
  explicit NoCard(const std::string& reason)
      : Error(ErrorKind::kUnavailable, "no CUDA device: " + reason) {}
};

// The UUID of each card that this process sees, in hexadecimal, by CUDA's index. Unlike the index,
// it does not depend on CUDA_VISIBLE_DEVICES. Opens no card. Fails with kUnavailable and the
// reason.
std::vector<std::string> CudaCardIds();

// What the driver has free on a card, once this process has its context there.
int64_t CudaFreeBytes(int device);

}  // namespace kvlab
