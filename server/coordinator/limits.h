#pragma once

#include <string>
#include <vector>

#include "common/job/status.h"

// The coordinator's own limits. CheckExperiment has an experiment's.
namespace kvlab {

// The limit on experiments with queued jobs, each of which the scheduler looks at for every lease.
inline constexpr size_t kMaxOpenExperiments = 1000;

inline constexpr size_t kMaxFailureBytes = 4096;
inline constexpr size_t kMaxDetailBytes = 16384;

// The failure with the start of its message and the end of its detail, within those limits.
Failure Bounded(Failure failure);

void CheckSubmitLimits(const Experiment& experiment, const std::vector<std::string>& texts,
                       const SubmitOptions& options);

void CheckWorkerLimits(const WorkerIdentity& worker);

}  // namespace kvlab
