#pragma once

#include <cstdint>

#include "engine/eval/device.h"

namespace kvlab {

struct BenchmarkOptions {
  int scale = 1;  // The model's widths and head counts are divided by this.
  int64_t context = 65536;
  int64_t scored = 4096;
  int64_t memory_limit = 0;
  bool profile = false;
};

// Times the reference and two arms on a model with random weights, and prints a TSV row for each
// arm. With `size.profile`, it prints the time of each operation in one arm instead.
void RunBenchmark(int card, const CudaChoice& choice, const BenchmarkOptions& size);

}  // namespace kvlab
