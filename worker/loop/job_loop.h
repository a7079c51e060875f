#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "common/job/executor.h"
#include "common/job/lease.h"
#include "worker/loop/model_roots.h"

namespace kvlab {

struct LoopOptions {
  std::string server;
  std::string name;
  std::string engine;  // A hash of the source code that can affect results.
  Capacity capacity;
  std::string notice;  // If the worker could not use the machine's GPU, this says why.
  ModelRoots model_roots;
  bool remote_server = false;  // Whether the coordinator is on another machine.
  bool allow_scripts = false;  // Also run scripts that come from another machine.
  // Exit after this long without a job, or without being able to deliver a result.
  std::optional<std::chrono::milliseconds> exit_when_idle;
  // How long a request for a job may block while there is none. Stopping can be delayed this long.
  std::chrono::milliseconds lease_wait{1000};
  std::chrono::milliseconds retry_pause{250};       // The pause before retrying a failed call.
  std::chrono::milliseconds release_after{10'000};  // Free the device after this long with no job.
  std::function<void(const JobKey&, std::chrono::duration<double>)> after_job;  // Optional.
};

enum class LoopEnd { kFinished, kDeviceLost };

// Takes jobs from the coordinator and runs them on the calling thread, until it has been idle too
// long, the coordinator tells it to exit, or `stop` is requested. A stop gives the running job back
// at once. A failed job ends the loop only if the device has become unusable. Throws if
// `exit_when_idle` passes before a result is delivered, or before the coordinator first answers.
LoopEnd RunJobLoop(Executor& executor, const LoopOptions& options,
                   const std::stop_token& stop = {});

}  // namespace kvlab
