#pragma once

#include <cstdint>

#include "worker/backend/backend.h"

namespace kvlab {

struct BenchmarkSize {
  int scale = 1;  // See Qwen35Shape().
  int64_t context = 65536;
  int64_t scored = 4096;
  int64_t memory_limit = 0;
};

// Times a reference and two arms on a random model, and a bare matrix product. Prints a TSV row for
// each arm.
void RunBenchmark(Backend& backend, const BenchmarkSize& size);

}  // namespace kvlab
