#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "worker/eval/executor.h"

namespace kvlab {

struct EngineOptions {
  std::string device = "auto";  // auto, cpu, cuda:N
  std::string precision;        // bf16, fp32, or empty for the device's own
  int threads = 0;              // 0: all cores
  int64_t memory_limit = 0;     // Bytes; 0: what the device has free
};

// The executor that runs real models. Refuses a device or precision that this machine lacks.
std::unique_ptr<Executor> MakeEngine(const EngineOptions& options);

}  // namespace kvlab
