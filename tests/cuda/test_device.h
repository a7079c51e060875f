#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>

#include "common/base/error.h"
#include "engine/backend/cuda/cuda_backend.h"

// What differs between a card and the shim: on_card.cc and on_shim.cc each define these.
namespace kvlab {

// Returns why there is no device to test, or nothing if there is one.
std::string MissingDevice();

// Returns how much of an operation's bound its error may use. The shim must leave room, because a
// card rounds differently: one kernel's error was 18% larger there.
double UsableShareOfBound();

// Calls `body` once for each order of threads and streams that can be asked for.
void InEveryOrder(const std::function<void()>& body);

// Opens a backend with the least scratch allowed, so that even small cases are split into parts.
// cuDNN is off, because it takes a second to start and these tests' spans are too short to use it.
inline std::unique_ptr<Backend> OpenTestDevice(Type type) {
  return MakeCudaBackend(
      {.type = type, .scratch_bytes = 1 << 20, .kernels = {{FastKernel::kCudnn, false}}});
}

inline std::string TypeName(Type type) { return type == Type::kF32 ? "fp32" : "bf16"; }

inline Error ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorKind::kInternal, "nothing failed"};
}

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = MissingDevice(); !reason.empty()) GTEST_SKIP() << reason;
  }
};

}  // namespace kvlab
