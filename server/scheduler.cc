#include "server/scheduler.h"

#include <algorithm>
#include <tuple>

namespace kvlab {
namespace {

// A worker that has left this many of an experiment's jobs waiting gets no new ones of it, so that
// a small or broken rig does not run through the whole queue.
constexpr int kMostLeftWaiting = 8;

// How many spans are looked at for one that no worker is on.
constexpr int kSpansSearched = 8;

bool IsUrgent(const OpenExperiment& experiment) {
  const bool is_new = experiment.done <= 1;  // The prepare job at most.
  return experiment.running == 0 && (experiment.smoke || is_new);
}

bool SameSpan(const JobKey& a, const JobKey& b) {
  return a.context == b.context && a.span_end == b.span_end;
}

}  // namespace

std::optional<Choice> Scheduler::Choose(const Candidate& worker,
                                        const std::optional<JobKey>& last_job) {
  std::vector<OpenExperiment> open = store_.OpenExperiments();
  std::erase_if(open, [&](const OpenExperiment& experiment) {
    return !PlacementOf(experiment).Admits(worker);
  });
  const std::optional<Job> own = last_job ? store_.FirstQueuedOnSpan(*last_job) : std::nullopt;
  const auto is_own = [&](const OpenExperiment& experiment) {
    return own && own->key.experiment_id == experiment.id;
  };
  std::ranges::sort(open, {}, [&](const OpenExperiment& experiment) {
    return std::tuple(-experiment.options.priority, !IsUrgent(experiment), !is_own(experiment),
                      experiment.running, turns_[experiment.id].number, experiment.id);
  });
  for (const OpenExperiment& experiment : open) {
    if (const auto job =
            ChooseWithin(experiment, worker, is_own(experiment) ? own : std::nullopt)) {
      turns_[experiment.id].number = ++turn_count_;
      return Choice{*job, experiment.options};
    }
  }
  return std::nullopt;
}

std::optional<Job> Scheduler::ChooseWithin(const OpenExperiment& experiment,
                                           const Candidate& worker,
                                           const std::optional<Job>& on_own_span) {
  Placement placement = PlacementOf(experiment);
  std::optional<Job> retry;
  int left_waiting = 0;
  for (const TroubledJob& troubled : store_.TroubledJobs(experiment.id)) {
    if (!placement.MayRetry(troubled, worker.identity)) {
      if (troubled.setbacks.back().worker_id == worker.identity.id) ++left_waiting;
    } else if (!on_own_span || SameSpan(troubled.job.key, on_own_span->key)) {
      return troubled.job;
    } else if (!retry) {
      retry = troubled.job;
    }
  }
  if (left_waiting >= kMostLeftWaiting) return retry;
  return on_own_span ? on_own_span : OpenSpan(experiment.id);
}

// Spans are handed out in a ring, so the next one is nearly always free, however many workers there
// are. Once every span is taken, the ring spreads the helpers evenly.
std::optional<Job> Scheduler::OpenSpan(int64_t id) {
  const JobKey start{.experiment_id = id, .span_end = -1};
  std::optional<JobKey>& last = turns_[id].span;
  std::optional<Job> chosen;
  JobKey span = last.value_or(start);
  for (int i = 0; i < kSpansSearched; ++i) {
    std::optional<Job> job = store_.FirstQueuedAfterSpan(span);
    if (!job) job = store_.FirstQueuedAfterSpan(start);
    if (!job) return std::nullopt;
    span = job->key;
    const bool is_free = !store_.IsRunningOnSpan(span);
    if (is_free || !chosen) chosen = job;
    if (is_free) break;
  }
  last = chosen->key;
  return chosen;
}

void Scheduler::FailDeclinedJobs() {
  for (const OpenExperiment& experiment : store_.OpenExperiments()) {
    Placement placement = PlacementOf(experiment);
    if (const auto failure = placement.DeclinedByAll())
      store_.FailQueuedJobs(experiment.id, *failure);
    for (const TroubledJob& troubled : store_.TroubledJobs(experiment.id)) {
      if (const auto failure = placement.DeclinedByAll(troubled))
        store_.FailJob(troubled.job, *failure);
    }
  }
}

void Scheduler::Explain(ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  const bool stands = !summary.finished() && summary.jobs.running == 0;
  const std::vector<OpenExperiment> open = store_.OpenExperiments();
  const auto experiment = std::ranges::find(open, summary.id, &OpenExperiment::id);
  if (experiment == open.end()) {
    if (stands) status.waiting_for = "the same jobs of another experiment";
    return;
  }
  const auto ahead = std::ranges::find_if(open, [&](const OpenExperiment& other) {
    return other.options.priority > summary.options.priority && other.running > 0;
  });
  const std::string turn =
      ahead == open.end() ? "a free worker"
                          : fmt::format("experiment {}, which has a higher priority", ahead->id);
  Placement placement = PlacementOf(*experiment);
  const std::string usual = placement.Obstacle().value_or(turn);
  std::map<int64_t, std::string> special;  // By job.
  for (const TroubledJob& troubled : store_.TroubledJobs(summary.id)) {
    special[troubled.job.id] = placement.Obstacle(troubled).value_or(turn);
  }
  for (JobStatus& job : status.jobs) {
    if (job.state != JobState::kQueued) continue;
    job.waiting_for = special.contains(job.id) ? special[job.id] : usual;
  }
  if (stands)
    status.waiting_for =
        std::ssize(special) == summary.jobs.queued ? special.begin()->second : usual;
}

Placement Scheduler::PlacementOf(const OpenExperiment& experiment) const {
  return {experiment, roster_, clock_, first_pause_};
}

}  // namespace kvlab
