#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "worker/eval/device.h"
#include "worker/eval/executor.h"

namespace kvlab {

struct FoundModel {
  std::filesystem::path folder;
  PinnedModel pinned;
};

using ModelFinder = std::function<FoundModel(const ModelSpec&, const ProgressSink&)>;

// The executor that runs real models. A `memory_limit` of 0 means what the device has free.
std::unique_ptr<Executor> MakeEngine(Device device, ModelFinder find_model, int64_t memory_limit);

}  // namespace kvlab
