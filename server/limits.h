#pragma once

#include <string>
#include <vector>

#include "common/status.h"

// The coordinator's own limits, stated in docs/queue.md. CheckExperiment has an experiment's.
namespace kvlab {

// Those with queued jobs. The scheduler looks at each of them for every lease.
inline constexpr size_t kMaxOpenExperiments = 1000;

// A longer message of a failure is cut.
inline constexpr size_t kMaxFailureBytes = 4096;

void CheckSubmitLimits(const Experiment& experiment, const std::vector<std::string>& texts,
                       const SubmitOptions& options);

void CheckWorkerLimits(const WorkerIdentity& worker);

}  // namespace kvlab
