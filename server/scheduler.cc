#include "server/scheduler.h"

#include <algorithm>
#include <set>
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
  return a.context == b.context && a.recall == b.recall && a.span_end == b.span_end;
}

}  // namespace

std::optional<Choice> Scheduler::Choose(const Candidate& worker,
                                        const std::optional<JobKey>& last_job) {
  std::vector<OpenExperiment> open = store_.OpenExperiments();
  std::erase_if(open, [&](const OpenExperiment& experiment) {
    return !PlacementsOf(experiment).plain.Admits(worker);
  });
  std::optional<Job> own;
  if (last_job) {
    const auto last = std::ranges::find(open, last_job->experiment_id, &OpenExperiment::id);
    if (last != open.end()) own = store_.FirstQueuedOnSpan(*last_job, SkipsScripts(*last, worker));
  }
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
      const bool fits_by_script = job->runs_scripts && job->key.kind == JobKind::kPrepare;
      return Choice{
          *job, experiment.options,
          fits_by_script && PlacementsOf(experiment).scripted.IsLastResort(worker.identity)};
    }
  }
  return std::nullopt;
}

std::optional<Job> Scheduler::ChooseWithin(const OpenExperiment& experiment,
                                           const Candidate& worker,
                                           const std::optional<Job>& on_own_span) {
  Placements placements = PlacementsOf(experiment);
  const bool skip_scripts = SkipsScripts(experiment, worker);
  std::optional<Job> retry;
  int left_waiting = 0;
  for (const TroubledJob& troubled : store_.TroubledJobs(experiment.id)) {
    if (skip_scripts && troubled.job.runs_scripts) continue;
    if (!placements.of(troubled.job).MayRetry(troubled, worker.identity)) {
      if (troubled.setbacks.back().worker_id == worker.identity.id) ++left_waiting;
    } else if (!on_own_span || SameSpan(troubled.job.key, on_own_span->key)) {
      return troubled.job;
    } else if (!retry) {
      retry = troubled.job;
    }
  }
  if (left_waiting >= kMostLeftWaiting) return retry;
  return on_own_span ? on_own_span : OpenSpan(experiment.id, skip_scripts);
}

// Spans are handed out in a ring, so the next one is nearly always free, however many workers there
// are. Once every span is taken, the ring spreads the helpers evenly.
std::optional<Job> Scheduler::OpenSpan(int64_t id, bool skip_scripts) {
  const JobKey start{.experiment_id = id, .span_end = -1};
  std::optional<JobKey>& last = turns_[id].span;
  std::optional<Job> chosen;
  JobKey span = last.value_or(start);
  for (int i = 0; i < kSpansSearched; ++i) {
    std::optional<Job> job = store_.FirstQueuedAfterSpan(span, skip_scripts);
    if (!job) job = store_.FirstQueuedAfterSpan(start, skip_scripts);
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
    Placements placements = PlacementsOf(experiment);
    if (const auto failure = placements.plain.DeclinedByAll())
      store_.FailQueuedJobs(experiment.id, *failure);
    if (experiment.has_scripts) {
      if (const auto failure = placements.scripted.DeclinedByAll())
        store_.FailQueuedScriptJobs(experiment.id, *failure);
    }
    for (const TroubledJob& troubled : store_.TroubledJobs(experiment.id)) {
      if (const auto failure = placements.of(troubled.job).DeclinedByAll(troubled))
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
  Placements placements = PlacementsOf(*experiment);
  const std::string usual = placements.plain.Obstacle().value_or(turn);
  const std::string of_scripts = placements.scripted.Obstacle().value_or(turn);
  std::set<int64_t> scripted;
  if (of_scripts != usual &&
      std::ranges::count(status.jobs, JobState::kQueued, &JobStatus::state) > 0) {
    scripted = store_.QueuedScriptJobs(summary.id);
  }
  std::map<int64_t, std::string> special;  // By job.
  for (const TroubledJob& troubled : store_.TroubledJobs(summary.id)) {
    special[troubled.job.id] = placements.of(troubled.job).Obstacle(troubled).value_or(turn);
  }
  for (JobStatus& job : status.jobs) {
    if (job.state != JobState::kQueued) continue;
    job.waiting_for = scripted.contains(job.id) ? of_scripts : usual;
    if (special.contains(job.id)) job.waiting_for = special[job.id];
  }
  if (!stands) return;
  const bool only_scripts = store_.HasQueued(summary.id, /*runs_scripts=*/true) &&
                            !store_.HasQueued(summary.id, /*runs_scripts=*/false);
  status.waiting_for = only_scripts ? of_scripts : usual;
  if (std::ssize(special) == summary.jobs.queued) status.waiting_for = special.begin()->second;
}

Scheduler::Placements Scheduler::PlacementsOf(const OpenExperiment& experiment) const {
  return {{experiment, /*scripts=*/false, roster_, clock_, first_pause_},
          {experiment, /*scripts=*/true, roster_, clock_, first_pause_}};
}

bool Scheduler::SkipsScripts(const OpenExperiment& experiment, const Candidate& worker) const {
  return experiment.has_scripts && !PlacementsOf(experiment).scripted.Admits(worker);
}

}  // namespace kvlab
