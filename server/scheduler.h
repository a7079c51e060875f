#pragma once

#include <optional>
#include <set>
#include <tuple>

#include "server/store/store.h"

namespace kvlab {

// Experiment, context and span end: the jobs that share a reference.
using SpanId = std::tuple<int64_t, int64_t, int64_t>;

inline SpanId SpanOf(const JobKey& job) { return {job.experiment_id, job.context, job.span_end}; }

// The queued job that a worker should run next. A reference costs as much as a job, so it is, in
// order of preference: one on the span of `last_job`; the first of the oldest experiment on a span
// that is not `taken` by another worker; the first in the queue.
std::optional<Job> ChooseJob(Store& store, const std::optional<JobKey>& last_job,
                             const std::set<SpanId>& taken);

}  // namespace kvlab
