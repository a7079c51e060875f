// Lets a test give kvlab-worker-on-shim a faulty device, through files in its working folder.

#include <filesystem>

#include "engine/backend/check/self_check.h"
#include "tests/cuda/shim/control.h"
#include "tests/cuda/shim/device.h"

namespace kvlab {
namespace {

__attribute__((constructor)) void StageDriver() {
  if (std::filesystem::exists("old-driver")) shim::controls().driver_version = 12040;
}

}  // namespace

// These two take the place of the real checks, which are slow on the shim and have tests of their
// own there.
std::vector<Disagreement> CheckOperations(Backend& /*backend*/) {
  if (std::filesystem::remove("lose-context")) shim::controls().failing_launch = 20;
  return {{"MatMul", "staged by the test", std::filesystem::exists("disagree") ? 0.5 : 0, 0.01}};
}

Disagreement CheckKernel(Backend& /*backend*/, FastKernel kernel) {
  const std::string name(NameOf(kernel));
  const bool crashes = std::filesystem::exists(name + "-crashes");
  if (crashes) shim::LoseContext();
  const bool fails = crashes || std::filesystem::exists(name + "-disagrees");
  return {name, "staged by the test", fails ? 0.5 : 0, 0.01};
}

}  // namespace kvlab
