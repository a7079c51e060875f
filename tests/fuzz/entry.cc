#include <cstddef>
#include <cstdint>

#include "tests/fuzz/targets.h"

// libFuzzer's entry, compiled once for each KVLAB_FUZZ_TARGET.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kvlab::fuzz::KVLAB_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
