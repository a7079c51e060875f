// Lets a test give kvlab-worker-on-shim a faulty device, through files in its working folder.

#include <filesystem>

#include "tests/cuda/shim/control.h"
#include "worker/backend/check/self_check.h"

namespace kvlab {

// Takes the place of the real check, which is slow on the shim and has tests of its own there.
std::vector<Disagreement> CheckOperations(Backend& /*backend*/) {
  if (std::filesystem::remove("lose-context")) shim::controls().failing_launch = 20;
  return {{"MatMul", "staged by the test", std::filesystem::exists("disagree") ? 0.5 : 0, 0.01}};
}

}  // namespace kvlab
