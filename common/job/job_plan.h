#pragma once

#include <vector>

#include "common/job/lease.h"

// Which jobs an experiment has, and what each is handed.
namespace kvlab {

// The prepare job, then each span's jobs in the order in which they should run. Ids are left at 0.
std::vector<JobKey> PlanJobs(const Experiment& experiment);

// A lease with only its work set, for a job on a span. The experiment's layers are resolved.
// `tokens` stand for those of `prepared`, so that experiments can share them.
Lease SpanWork(const JobKey& job, const Experiment& experiment, const Prepared& prepared,
               const std::vector<int32_t>& tokens);

}  // namespace kvlab
