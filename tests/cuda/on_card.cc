#include "common/base/error.h"
#include "tests/cuda/test_device.h"

namespace kvlab {

std::string MissingDevice() {
  try {
    OpenTestDevice(Type::kBf16);
    return "";
  } catch (const Error& error) {
    // A card that is there but fails to open is a failure.
    if (!std::string_view(error.what()).starts_with("no CUDA device")) throw;
    return error.what();
  }
}

double UsableShareOfBound() { return 1; }

void InEveryOrder(const std::function<void()>& body) { body(); }

}  // namespace kvlab
