#include "tests/cuda/shim/control.h"
#include "tests/cuda/test_device.h"

namespace kvlab {

std::string MissingDevice() { return ""; }

double UsableShareOfBound() { return 0.75; }

void InEveryOrder(const std::function<void()>& body) {
  for (const bool other : {false, true}) {
    SCOPED_TRACE(other ? "threads reversed, streams overtaking" : "the usual order");
    shim::controls().reversed = other;
    shim::controls().streams_overtake = other;
    body();
  }
  shim::Reset();
}

}  // namespace kvlab
