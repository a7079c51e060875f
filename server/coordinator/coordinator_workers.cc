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

// A waiting LeaseJob() wakes this often, to notice a disconnected worker or a retry that is due.
constexpr auto kWaitSlice = 200ms;

// A job that is identical to an earlier one reuses its result. SearchFor() lets other calls use the
// database after it has handled this many such jobs in a row.
constexpr int kMostReusedAtOnce = 32;

void LogFailure(const RunningAttempt& attempt, const std::string& message) {
  spdlog::warn("experiment {}, {}, on {:?}: {:?}", attempt.job.key.experiment_id,
               Describe(attempt.job.key), attempt.worker.name, message);
}

// Replaces shorthands such as layer -1 with the model's layer numbers. Returns nothing if the
// experiment has no such shorthand.
std::optional<Experiment> Resolved(const Experiment& experiment, const Prepared& prepared) {
  Experiment resolved = ResolveLayers(experiment, prepared.caches);
  if (resolved == experiment) return std::nullopt;
  CheckExperiment(resolved);  // Making one arm for each layer may have exceeded a limit.
  return resolved;
}

// Whether the failure is due to the worker's machine, so that another worker may do better.
bool Declines(const Outcome& outcome) {
  const auto* failure = std::get_if<Failure>(&outcome);
  return failure != nullptr &&
         (failure->kind == ErrorKind::kNotHere || failure->kind == ErrorKind::kOutOfMemory ||
          failure->kind == ErrorKind::kScriptNotHere);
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
    return {Grant(*held, InputOf(held->job.key))};
  if (roster_.IsDraining(worker.id)) return {.offer = {.drain = true}};
  for (int reused = 0; reused < kMostReusedAtOnce; ++reused) {
    const std::optional<Choice> choice = scheduler_.Choose(candidate, last_job);
    if (!choice) return {};
    const auto& [job, options, last_resort] = *choice;
    JobInput input = InputOf(job.key);
    if (auto* prepare = std::get_if<PrepareJob>(&input)) prepare->last_resort = last_resort;
    std::optional<std::string> key;
    if (const auto* batch = std::get_if<ArmBatch>(&input)) key = ReuseKeys(*batch, worker).front();
    const auto twin = key && !options.fresh ? store_.FindTwin(*key, options.device) : std::nullopt;
    if (!twin) return {Grant(store_.StartAttempt(job, worker, key), std::move(input))};
    store_.FollowTwin(job, *twin);
  }
  return {.unfinished = true};
}

EndRange Coordinator::PackEnds(const JobKey& job) {
  const Frozen& frozen = FrozenOf(job.experiment_id);
  if (frozen.prepared) {
    const auto pack = PackOf(frozen.experiment, frozen.prepared->samples, job.sample);
    if (!pack.empty()) return {pack.front().label.span_end, pack.back().label.span_end};
  }
  return {job.sample.span_end, job.sample.span_end};
}

JobInput Coordinator::InputOf(const JobKey& job) {
  const auto& [experiment, remote, prepared, tokens] = FrozenOf(job.experiment_id);
  if (job.kind != JobKind::kPrepare) return SpanInput(job, experiment, prepared.value(), *tokens);
  const auto load = [&](const TextSpec& text) { return store_.LoadText(text.sha256).value(); };
  return PrepareJob{experiment, load(experiment.text),
                    experiment.calibration ? load(experiment.calibration->text) : ""};
}

Offer Coordinator::Grant(const RunningAttempt& attempt, JobInput input) {
  after_commit_.emplace_back([this, attempt] { roster_.Grant(attempt); });
  const JobKey& job = attempt.job.key;
  return {
      Lease{attempt.id, lease_.count(), job, std::move(input), FrozenOf(job.experiment_id).remote}};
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
  std::optional<Failure> failure;
  if (const auto* reported = std::get_if<Failure>(&outcome)) failure = *reported;
  std::optional<std::string> refusal;
  std::optional<Experiment> resolved;
  try {
    const auto* prepared = std::get_if<Prepared>(&outcome);
    if (job.kind == JobKind::kPrepare && prepared != nullptr)
      resolved = Resolved(experiment, *prepared);
    CheckOutcome(outcome, job.kind, resolved ? *resolved : experiment);
  } catch (const Error& error) {
    failure = Failure{error.kind(), error.what()};
    refusal = error.what();
  }
  if (failure) {
    failure = Bounded(*failure);
    store_.FinishAttempt(attempt, *failure);
  } else {
    if (resolved) {
      std::vector<JobKey> jobs = PlanJobs(*resolved);
      jobs.erase(jobs.begin());  // The first is the job that is finishing now.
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
  int64_t jobs = 1;
  if (const auto* probes = std::get_if<ProbeResult>(&outcome)) usage = probes->usage;
  if (const auto* done = std::get_if<BatchResult>(&outcome); done != nullptr && !failure) {
    usage = done->results.front().usage;
    jobs += FinishOtherJobs(attempt, *done);
  }
  after_commit_.emplace_back([this, attempt, failure, usage, jobs] {
    roster_.Settle(attempt, failure, usage, jobs);
    busy_ms_ = clock_.SteadyMs();
    if (failure) LogFailure(attempt, failure->message);
    if (failure || attempt.job.key.kind == JobKind::kPrepare) WakeWorkers();
  });
  return refusal;
}

// A worker may run other queued jobs in the same pass of the model as the job that it leased. The
// caller stores the leased job's result, which comes first. This stores the others, and returns how
// many it stored. It skips invalid results, and jobs that are no longer queued or can reuse an
// earlier result.
int64_t Coordinator::FinishOtherJobs(const RunningAttempt& attempt, const BatchResult& done) {
  if (done.results.size() == 1) return 0;
  const JobKey& leased = attempt.job.key;
  const ArmBatch batch = std::get<ArmBatch>(InputOf(leased));
  const Frozen& frozen = FrozenOf(leased.experiment_id);
  const std::vector<JobKey> jobs = JobsOf(batch, leased, frozen.prepared.value());
  const std::vector<std::string> keys = ReuseKeys(batch, attempt.worker);
  const SubmitOptions options = store_.Summary(leased.experiment_id).options;
  int64_t finished = 0;
  for (size_t i = 1; i < std::min(jobs.size(), done.results.size()); ++i) {
    const std::optional<Job> job = store_.FindQueued(jobs[i]);
    if (!job || (!options.fresh && store_.FindTwin(keys[i], options.device))) continue;
    const Outcome own = BatchResult{{done.results[i]}};
    try {
      CheckOutcome(own, JobKind::kArm, frozen.experiment);
    } catch (const Error&) {
      continue;
    }
    store_.FinishAttempt(store_.StartAttempt(*job, attempt.worker, keys[i]), own);
    ++finished;
  }
  return finished;
}

int64_t Coordinator::FailUnfittedJobs(int64_t id) {
  const std::optional<Prepared>& prepared = FrozenOf(id).prepared;
  if (!prepared) return 0;
  std::vector<FailedFit> fits = prepared->failed_fits;
  for (FailedFit& fit : fits) {
    fit.failure = Bounded(fit.failure);
    fit.failure.message += "; an experiment is fitted only once, so submit it again";
    // A survey estimates the errors of all arms in each of its jobs, so its jobs name no arm.
    if (FrozenOf(id).experiment.is_survey()) fit.arm.clear();
  }
  return store_.FailUnfittedJobs(id, fits);
}

void Coordinator::ExpireLeases() {
  Write([&] {
    for (const Overdue& overdue : roster_.FindOverdue(lease_, stall_)) {
      // Another call that shares this transaction may already have ended the attempt.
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
  // The scheduler needs the database to agree with `roster_`, the record of workers. Write() cannot
  // ensure that, because it shares a transaction with other calls, which change the database at
  // once but `roster_` only after the commit.
  Transact([&] { scheduler_.FailDeclinedJobs(); });
}

}  // namespace kvlab
