#pragma once

#include <string>
#include <vector>

#include "common/job/status.h"

// Limits on what the coordinator accepts. CheckExperiment() has those on an experiment's settings.
namespace kvlab {

// Experiments with queued jobs are limited, since the scheduler ranks them all to hand out a job.
inline constexpr size_t kMaxOpenExperiments = 1000;

inline constexpr size_t kMaxFailureBytes = 4096;
inline constexpr size_t kMaxDetailBytes = 16384;

// Shortens a failure to the limits above, keeping the start of `message` and the end of `detail`.
Failure Bounded(Failure failure);

void CheckSubmitLimits(const Experiment& experiment, const std::vector<std::string>& texts,
                       const SubmitOptions& options);

void CheckWorkerLimits(const WorkerIdentity& worker);

}  // namespace kvlab
