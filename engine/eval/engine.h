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
  int64_t memory_limit = 0;        // In bytes of device memory. 0 means all that is free.
  std::string python = "python3";  // The interpreter that runs Python quantizers.
};

std::unique_ptr<Executor> MakeEngine(Device device, ModelFinder find_model,
                                     const EngineOptions& options);

}  // namespace kvlab
