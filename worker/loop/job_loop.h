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
  std::string engine;  // The hash of the engine's sources.
  Capacity capacity;
  std::string notice;  // Why it runs on the CPU although the machine has a GPU, if it does.
  ModelRoots model_roots;
  bool remote_server = false;  // If true, `model_roots` limits every job, not only remote users'.
  bool allow_scripts = false;  // Also run scripts that come from another machine.
  // Leave after this long with no job, or with a result that the coordinator is not there to take.
  std::optional<std::chrono::milliseconds> exit_when_idle;
  // How long one request for a job may wait. A stop waits for the answer, which may hold a job.
  std::chrono::milliseconds lease_wait{1000};
  std::chrono::milliseconds retry_pause{250};       // After a call has failed.
  std::chrono::milliseconds release_after{10'000};  // Free the device after this long with no job.
  std::function<void(const JobKey&, std::chrono::duration<double>)> after_job;  // Optional.
};

enum class LoopEnd { kFinished, kDeviceLost };

// Takes jobs from the coordinator and runs them on the calling thread, until it has been idle too
// long, the coordinator tells it to leave, or `stop` is requested. A job that fails is reported,
// and the loop goes on unless the device is lost. A stop hands the running job back at once, from
// the thread that requests it. Throws if `exit_when_idle` passes with a result undelivered, or
// without the coordinator ever having answered.
LoopEnd RunJobLoop(Executor& executor, const LoopOptions& options,
                   const std::stop_token& stop = {});

}  // namespace kvlab
