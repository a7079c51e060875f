#pragma once

#include <cstdint>

#include "engine/eval/device.h"

namespace kvlab {

struct BenchmarkOptions {
  int scale = 1;  // See Qwen35Shape().
  int64_t context = 65536;
  int64_t scored = 4096;
  int64_t memory_limit = 0;
  bool profile = false;
};

// Times a reference and two arms on a random model, and a bare matrix product. Prints a TSV row for
// each arm, or with `profile` the operations of one.
void RunBenchmark(int card, const CudaChoice& choice, const BenchmarkOptions& size);

}  // namespace kvlab
