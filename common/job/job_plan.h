#pragma once

#include <vector>

#include "common/job/lease.h"

// Which jobs an experiment has, and what each is handed.
namespace kvlab {

// The prepare job, then each span's jobs in the order in which they should run. Ids are left at 0.
std::vector<JobKey> PlanJobs(const Experiment& experiment);

// What a worker is handed for any job but the prepare job. The experiment's layers must be
// resolved. `tokens` are used in place of those of `prepared`, so that experiments can share them.
JobInput SpanInput(const JobKey& job, const Experiment& experiment, const Prepared& prepared,
                   const std::vector<int32_t>& tokens);

// The jobs that the results of `batch` belong to, in their order. `batch` is SpanInput() of `job`.
std::vector<JobKey> JobsOf(const ArmBatch& batch, const JobKey& job, const Prepared& prepared);

}  // namespace kvlab
