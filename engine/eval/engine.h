#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "common/job/executor.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/eval/device.h"

namespace kvlab {

using ModelFinder = std::function<FoundModel(const ModelSpec&, const ProgressSink&)>;

struct EngineOptions {
  int64_t memory_limit = 0;        // Device bytes; 0 for what the device has free.
  std::string python = "python3";  // Runs script quantizers.
};

// The executor that runs real models.
std::unique_ptr<Executor> MakeEngine(Device device, ModelFinder find_model,
                                     const EngineOptions& options);

}  // namespace kvlab
