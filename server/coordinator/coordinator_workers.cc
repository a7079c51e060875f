// The coordinator's dealings with workers: the JobQueue service, and the end of leases.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/job/job_plan.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/limits.h"
#include "server/coordinator/outcome_checks.h"
#include "server/coordinator/reuse_key.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;

// How often a waiting LeaseJob looks whether its worker is still there, or a pause is over.
constexpr auto kWaitSlice = 200ms;

// How many jobs one search may settle by reuse before other calls get their turn.
constexpr int kMostReusedAtOnce = 32;

void LogFailure(const RunningAttempt& attempt, const std::string& message) {
  spdlog::warn("experiment {}, {}, on {:?}: {:?}", attempt.job.key.experiment_id,
               Describe(attempt.job.key), attempt.worker.name, message);
}

// Empty if the model's layers change nothing.
std::optional<Experiment> Resolved(const Experiment& experiment, const Prepared& prepared) {
  Experiment resolved = ResolveLayers(experiment, prepared.caches);
  if (resolved == experiment) return std::nullopt;
  CheckExperiment(resolved);  // It may have grown past a limit.
  return resolved;
}

bool Declines(const Outcome& outcome) {
  return outcome.failure && (outcome.failure->kind == ErrorKind::kNotHere ||
                             outcome.failure->kind == ErrorKind::kOutOfMemory ||
                             outcome.failure->kind == ErrorKind::kScriptNotHere);
}

}  // namespace

Offer Coordinator::LeaseJob(const WorkerIdentity& worker, const std::optional<JobKey>& last_job,
                            std::chrono::milliseconds wait,
                            const std::function<bool()>& abandoned) {
  CheckWorkerLimits(worker);
  RequireOpen();
  const auto deadline = std::chrono::steady_clock::now() + wait;
  while (!closed_ && !(abandoned && abandoned())) {
    const int64_t wakings = wakings_;
    Search search;
    Write([&] { search = SearchFor(roster_.Greet(worker), last_job); });
    if (search.offer.lease || search.offer.drain) return std::move(search.offer);
    if (search.unfinished) continue;
    const auto now = std::chrono::steady_clock::now();
    if (now >= deadline) break;
    std::unique_lock lock(wake_mutex_);
    woken_.wait_until(lock, std::min(deadline, now + kWaitSlice),
                      [&] { return wakings_ != wakings; });
  }
  return {};
}

Coordinator::Search Coordinator::SearchFor(const Candidate& candidate,
                                           const std::optional<JobKey>& last_job) {
  const WorkerIdentity& worker = candidate.identity;
  if (const auto held = store_.RunningAttemptOf(worker.id))
    return {Grant(*held, WorkOf(held->job.key))};
  if (roster_.IsDraining(worker.id)) return {.offer = {.drain = true}};
  for (int reused = 0; reused < kMostReusedAtOnce; ++reused) {
    const std::optional<Choice> choice = scheduler_.Choose(candidate, last_job);
    if (!choice) return {};
    const auto& [job, options, last_resort] = *choice;
    Lease work = WorkOf(job.key);
    if (work.prepare) work.prepare->last_resort = last_resort;
    std::optional<std::string> key;
    if (work.arm) key = ReuseKey(*work.arm, worker);
    const auto twin = key && !options.fresh ? store_.FindTwin(*key, options.device) : std::nullopt;
    if (!twin) return {Grant(store_.StartAttempt(job, worker, key), std::move(work))};
    store_.FollowTwin(job, *twin);
  }
  return {.unfinished = true};
}

EndRange Coordinator::PackEnds(const JobKey& job) {
  const Frozen& frozen = FrozenOf(job.experiment_id);
  if (frozen.prepared && frozen.experiment.has_answers()) {
    const auto pack = PackOf(frozen.prepared->samples, job.sample);
    if (!pack.empty()) return {pack.front().label.span_end, pack.back().label.span_end};
  }
  return {job.sample.span_end, job.sample.span_end};
}

Lease Coordinator::WorkOf(const JobKey& job) {
  const auto& [experiment, remote, prepared, tokens] = FrozenOf(job.experiment_id);
  Lease lease;
  if (job.kind == JobKind::kPrepare) {
    lease.prepare = PrepareJob{experiment, store_.LoadText(experiment.text.sha256).value()};
    if (experiment.calibration) {
      lease.prepare->calibration_text =
          store_.LoadText(experiment.calibration->text.sha256).value();
    }
  } else {
    lease = SpanWork(job, experiment, prepared.value(), *tokens);
  }
  lease.job = job;
  lease.restricted = remote;
  return lease;
}

Offer Coordinator::Grant(const RunningAttempt& attempt, Lease work) {
  after_commit_.emplace_back([this, attempt] { roster_.Grant(attempt); });
  work.attempt_id = attempt.id;
  work.duration_ms = lease_.count();
  return {std::move(work)};
}

bool Coordinator::Heartbeat(const std::string& worker_id, int64_t attempt_id,
                            const Progress& progress) {
  RequireOpen();
  return roster_.Renew(worker_id, attempt_id, progress);
}

std::optional<std::string> Coordinator::FinishJob(const std::string& worker_id, int64_t attempt_id,
                                                  const Outcome& outcome) {
  roster_.NoteDelivery(worker_id, attempt_id);
  std::optional<std::string> refusal;
  Write([&] {
    const std::optional<RunningAttempt> held = store_.RunningAttemptOf(worker_id);
    refusal = held && held->id == attempt_id ? Accept(*held, outcome)
                                             : store_.RefusalOfEnded(attempt_id, worker_id);
  });
  if (Declines(outcome)) FailDeclinedJobs();
  return refusal;
}

std::optional<std::string> Coordinator::Accept(const RunningAttempt& attempt,
                                               const Outcome& outcome) {
  const JobKey& job = attempt.job.key;
  const Experiment& experiment = FrozenOf(job.experiment_id).experiment;
  std::optional<Failure> failure = outcome.failure;
  std::optional<std::string> refusal;
  std::optional<Experiment> resolved;
  try {
    if (job.kind == JobKind::kPrepare && outcome.prepared && !failure) {
      resolved = Resolved(experiment, *outcome.prepared);
    }
    CheckOutcome(outcome, job.kind, resolved ? *resolved : experiment);
  } catch (const Error& error) {
    failure = Failure{error.kind(), error.what()};
    refusal = error.what();
  }
  if (failure) {
    failure = Bounded(*failure);
    store_.FinishAttempt(attempt, {.failure = failure});
  } else {
    if (resolved) {
      std::vector<JobKey> jobs = PlanJobs(*resolved);
      jobs.erase(jobs.begin());  // The prepare job stays.
      store_.Redefine(job.experiment_id, *resolved, jobs);
    }
    store_.FinishAttempt(attempt, outcome);
  }
  if (job.kind == JobKind::kPrepare) {
    frozen_.Forget(job.experiment_id);
    just_defined_.push_back(job.experiment_id);
    FailUnfittedJobs(job.experiment_id);
  }
  Usage usage;
  if (outcome.arm) usage = outcome.arm->usage;
  if (outcome.probes) usage = outcome.probes->usage;
  after_commit_.emplace_back([this, attempt, failure, usage] {
    roster_.Settle(attempt, failure, usage);
    busy_ms_ = clock_.SteadyMs();
    if (failure) LogFailure(attempt, failure->message);
    if (failure || attempt.job.key.kind == JobKind::kPrepare) WakeWorkers();
  });
  return refusal;
}

int64_t Coordinator::FailUnfittedJobs(int64_t id) {
  const std::optional<Prepared>& prepared = FrozenOf(id).prepared;
  if (!prepared) return 0;
  std::vector<FailedFit> fits = prepared->failed_fits;
  for (FailedFit& fit : fits) {
    fit.failure = Bounded(fit.failure);
    fit.failure.message += "; an experiment is fitted only once, so submit it again";
    if (FrozenOf(id).experiment.is_survey()) fit.arm.clear();  // Each of its jobs has every arm.
  }
  return store_.FailUnfittedJobs(id, fits);
}

void Coordinator::ExpireLeases() {
  Write([&] {
    for (const Overdue& overdue : roster_.FindOverdue(lease_, stall_)) {
      // An earlier change in this transaction may have ended it.
      const auto held = store_.RunningAttemptOf(overdue.attempt.worker.id);
      if (!held || held->id != overdue.attempt.id) continue;
      store_.LoseAttempt(*held, overdue.reason);
      after_commit_.emplace_back([this, overdue] {
        roster_.Revoke(overdue.attempt);
        LogFailure(overdue.attempt, overdue.reason);
      });
    }
  });
  FailDeclinedJobs();
}

void Coordinator::FailDeclinedJobs() {
  if (clock_.SteadyMs() < all_heard_ms_) return;
  // In a transaction of its own, since the roster lags behind the changes of a shared one.
  Transact([&] { scheduler_.FailDeclinedJobs(); });
}

}  // namespace kvlab
