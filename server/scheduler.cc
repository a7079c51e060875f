#include "server/scheduler.h"

namespace kvlab {

std::optional<Job> ChooseJob(Store& store, const std::optional<JobKey>& last_job,
                             const std::set<SpanId>& taken) {
  if (last_job) {
    if (auto job = store.FirstQueuedOnSpan(*last_job)) return job;
  }
  std::optional<Job> first = store.FirstQueued();
  for (auto job = first; job; job = store.FirstQueuedAfterSpan(job->key)) {
    if (!taken.contains(SpanOf(job->key))) return job;
  }
  return first;
}

}  // namespace kvlab
