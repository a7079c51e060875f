#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <string>

#include "worker/eval/executor.h"

namespace kvlab {

struct LoopOptions {
  std::string server;
  std::string name;
  // Leave after this long with no job, or with a result that the coordinator is not there to take.
  std::optional<std::chrono::milliseconds> exit_when_idle;
  std::chrono::milliseconds lease_wait{20'000};  // How long one request for a job may wait.
  std::chrono::milliseconds retry_pause{250};    // After a call has failed.
};

enum class LoopEnd { kFinished, kDeviceLost };

// Takes jobs from the coordinator and runs them on the calling thread, until it is idle or stopped.
// A job that fails is reported, and the loop goes on unless the device is lost. A stop abandons the
// running job to its lease.
// Throws if it leaves with a result undelivered, or without ever having reached the coordinator.
LoopEnd RunJobLoop(Executor& executor, const LoopOptions& options,
                   const std::stop_token& stop = {});

}  // namespace kvlab
