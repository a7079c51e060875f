#include "server/coordinator.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/checks.h"
#include "common/hash.h"
#include "common/job_plan.h"
#include "server/outcome_checks.h"
#include "server/pace.h"
#include "server/scheduler.h"
#include "server/verdict/judge.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;

// How often a waiting LeaseJob looks whether its worker is still there.
constexpr auto kWaitSlice = 200ms;
constexpr size_t kFrozenCacheSize = 16;

std::vector<TextSpec> TextsOf(const Experiment& experiment) {
  if (!experiment.calibration) return {experiment.text};
  return {experiment.text, experiment.calibration->text};
}

void LogFailure(const RunningAttempt& attempt, const std::string& message) {
  spdlog::warn("experiment {}, {}, on {:?}: {:?}", attempt.job.key.experiment_id,
               Describe(attempt.job.key), attempt.worker.name, message);
}

}  // namespace

Coordinator::Coordinator(const std::filesystem::path& database, const Clock& clock,
                         std::chrono::milliseconds lease, std::chrono::milliseconds /*stall*/)
    : clock_(clock),
      lease_(lease),
      store_(database, clock),
      roster_(clock),
      busy_ms_(clock.SteadyMs()) {
  for (const RunningAttempt& attempt : store_.RunningAttempts()) roster_.Grant(attempt);
}

ExperimentSummary Coordinator::Submit(const Experiment& experiment,
                                      const std::vector<std::string>& texts,
                                      const SubmitOptions& /*options*/, bool /*remote*/) {
  CheckExperiment(experiment);
  const std::vector<TextSpec> needed = TextsOf(experiment);
  std::map<std::string, std::string> sent;
  for (const std::string& text : texts) {
    const std::string sha256 = Sha256(text);
    if (std::ranges::count(needed, sha256, &TextSpec::sha256) > 0) sent[sha256] = text;
  }
  const std::vector<JobKey> jobs = PlanJobs(experiment);

  const auto lock = EnterAsClient();
  for (const TextSpec& text : needed) {
    if (!sent.contains(text.sha256) && !store_.LoadText(text.sha256)) {
      Refuse("the text {:?} was not sent, or does not match its hash", text.source);
    }
  }
  const int64_t id = store_.AddExperiment(experiment, sent, jobs);
  queued_.notify_all();
  spdlog::info("experiment {} ({}) is queued as {} jobs", id, experiment.name, jobs.size());
  return store_.Summary(id);
}

std::vector<ExperimentSummary> Coordinator::ListExperiments() {
  const auto lock = EnterAsClient();
  std::vector<ExperimentSummary> summaries;
  for (const int64_t id : store_.ExperimentIds()) summaries.push_back(store_.Summary(id));
  return summaries;
}

StoredExperiment Coordinator::GetExperiment(const std::string& experiment) {
  const auto lock = EnterAsClient();
  const int64_t id = store_.FindExperiment(experiment);
  return {store_.Summary(id), store_.LoadExperiment(id)};
}

ExperimentStatus Coordinator::GetStatus(const std::string& experiment, Listing listing) {
  using enum JobState;
  std::vector states{kRunning, kFailed};
  if (listing == Listing::kAllJobs)
    states.insert(states.end(), {kWaiting, kQueued, kDone, kCancelled});

  const auto lock = EnterAsClient();
  const int64_t id = store_.FindExperiment(experiment);
  ExperimentStatus status{
      .summary = store_.Summary(id), .now_ms = clock_.UnixMs(), .jobs = store_.Jobs(id, states)};
  status.workers_online =
      static_cast<int>(std::ranges::count(roster_.Workers(), true, &WorkerStatus::online));
  std::map<int64_t, std::optional<Progress>> progress;
  for (const Hold& hold : roster_.Holds()) progress[hold.attempt.job.id] = hold.progress;
  for (JobStatus& job : status.jobs) {
    if (job.state == kRunning) job.progress = progress[job.id];
  }
  const int64_t scored = FrozenOf(id).experiment.spans.scored;
  EstimatePace(store_.WorkloadOf(id, scored), scored, status);
  return status;
}

Report Coordinator::GetReport(const std::string& experiment) {
  auto lock = EnterAsClient();
  const int64_t id = store_.FindExperiment(experiment);
  const Frozen& frozen = FrozenOf(id);
  Report report{.summary = store_.Summary(id),
                .experiment = frozen.experiment,
                .spans = store_.SpanRows(id),
                .probes = store_.ProbeRows(id),
                .noise = store_.Noise(id)};
  std::optional<int> head_dim;
  if (frozen.prepared) {
    report.model = frozen.prepared->model;
    head_dim = frozen.prepared->head_dim;
  }
  lock.unlock();  // Judging needs only the report.
  return Judge(std::move(report), head_dim);
}

Change Coordinator::Retry(const std::string& experiment) {
  const auto lock = EnterAsClient();
  const int64_t id = store_.FindExperiment(experiment);
  const int64_t jobs = store_.Retry(id);
  queued_.notify_all();
  return {store_.Summary(id), jobs};
}

Change Coordinator::Cancel(const std::string& experiment) {
  if (experiment.empty()) Refuse("name the experiment to cancel");
  const auto lock = EnterAsClient();
  const int64_t id = store_.FindExperiment(experiment);
  const int64_t jobs = store_.Cancel(id);
  for (const Hold& hold : roster_.Holds()) {
    if (hold.attempt.job.key.experiment_id == id) roster_.Revoke(hold.attempt.worker.id);
  }
  return {store_.Summary(id), jobs};
}

std::vector<WorkerStatus> Coordinator::ListWorkers() {
  const auto lock = EnterAsClient();
  return roster_.Workers();
}

std::vector<WorkerStatus> Coordinator::Drain(const std::string& /*rig*/) {
  Fail(ErrorKind::kInternal, "this coordinator cannot drain a rig yet");
}

void Coordinator::Backup(const std::function<void(std::string_view)>& /*write*/) {
  Fail(ErrorKind::kInternal, "this coordinator cannot make a backup yet");
}

Offer Coordinator::LeaseJob(const WorkerIdentity& worker, const std::optional<JobKey>& last_job,
                            std::chrono::milliseconds wait,
                            const std::function<bool()>& abandoned) {
  if (worker.id.empty()) Refuse("a worker needs an id");
  const auto deadline = std::chrono::steady_clock::now() + wait;
  auto lock = Enter();
  while (!closed_ && !(abandoned && abandoned())) {
    roster_.Greet(worker);
    if (const Hold* hold = roster_.HoldOf(worker.id)) return {LeaseFor(hold->attempt)};
    if (const auto job = ChooseJob(store_, last_job, roster_.SpansOfOthers(worker.id))) {
      return {LeaseFor(roster_.Grant(store_.StartAttempt(*job, worker)).attempt)};
    }
    const auto now = std::chrono::steady_clock::now();
    if (now >= deadline) break;
    queued_.wait_until(lock, std::min(deadline, now + kWaitSlice));
  }
  return {};
}

bool Coordinator::Heartbeat(const std::string& worker_id, int64_t attempt_id,
                            const Progress& progress) {
  const auto lock = Enter();
  return roster_.Renew(worker_id, attempt_id, progress);
}

std::optional<std::string> Coordinator::FinishJob(const std::string& worker_id, int64_t attempt_id,
                                                  const Outcome& outcome) {
  const auto lock = Enter();
  const Hold* hold = roster_.HoldOf(worker_id);
  if (hold == nullptr || hold->attempt.id != attempt_id) {
    return RefusalOfEnded(worker_id, attempt_id);
  }
  const RunningAttempt attempt = hold->attempt;
  const JobKey& job = attempt.job.key;
  const Experiment& experiment = FrozenOf(job.experiment_id).experiment;
  std::optional<Outcome> refused;
  try {
    CheckOutcome(outcome, job.kind, experiment);
  } catch (const Error& error) {
    refused = Outcome{.failure = Failure{error.kind(), error.what()}};
  }
  const Outcome& stored = refused ? *refused : outcome;
  store_.FinishAttempt(attempt, stored);
  roster_.Settle(worker_id, /*done=*/!stored.failure);
  busy_ms_ = clock_.SteadyMs();
  if (stored.prepared) frozen_.erase(job.experiment_id);
  if (stored.prepared || stored.failure) queued_.notify_all();
  if (stored.failure) LogFailure(attempt, stored.failure->message);
  if (refused) return refused->failure->message;
  return std::nullopt;
}

void Coordinator::ExpireLeases() {
  const auto lock = Enter();
  for (const Hold& hold : roster_.Holds()) {
    if (clock_.SteadyMs() - hold.renewed_ms < lease_.count()) continue;
    const std::string reason = fmt::format("the worker sent no heartbeat for {:g} s",
                                           std::chrono::duration<double>(lease_).count());
    store_.LoseAttempt(hold.attempt, reason);
    roster_.Revoke(hold.attempt.worker.id);
    queued_.notify_all();
    LogFailure(hold.attempt, reason);
  }
}

bool Coordinator::CloseIfIdle(std::chrono::milliseconds idle) {
  const auto lock = Enter();
  if (!roster_.Holds().empty() || store_.FirstQueued()) {
    busy_ms_ = clock_.SteadyMs();
  } else if (clock_.SteadyMs() - busy_ms_ >= idle.count()) {
    closed_ = true;
    queued_.notify_all();
  }
  return closed_;
}

void Coordinator::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  queued_.notify_all();
}

std::unique_lock<std::mutex> Coordinator::Enter() {
  std::unique_lock lock(mutex_);
  if (closed_) Fail(ErrorKind::kUnavailable, "it is shutting down");
  return lock;
}

std::unique_lock<std::mutex> Coordinator::EnterAsClient() {
  auto lock = Enter();
  busy_ms_ = clock_.SteadyMs();
  return lock;
}

const Coordinator::Frozen& Coordinator::FrozenOf(int64_t id) {
  if (const auto found = frozen_.find(id); found != frozen_.end()) return found->second;
  if (frozen_.size() >= kFrozenCacheSize) frozen_.clear();
  return frozen_.emplace(id, Frozen{store_.LoadExperiment(id), store_.LoadPrepared(id)})
      .first->second;
}

Lease Coordinator::LeaseFor(const RunningAttempt& attempt) {
  const JobKey& job = attempt.job.key;
  const auto& [experiment, prepared] = FrozenOf(job.experiment_id);
  Lease lease;
  if (job.kind == JobKind::kPrepare) {
    lease.prepare = PrepareJob{experiment, store_.LoadText(experiment.text.sha256).value()};
    if (experiment.calibration) {
      lease.prepare->calibration_text =
          store_.LoadText(experiment.calibration->text.sha256).value();
    }
  } else {
    lease = SpanWork(job, experiment, prepared.value());
  }
  lease.attempt_id = attempt.id;
  lease.duration_ms = lease_.count();
  lease.job = job;
  return lease;
}

std::optional<std::string> Coordinator::RefusalOfEnded(const std::string& worker_id,
                                                       int64_t attempt_id) {
  const std::optional<AttemptState> state = store_.StateOfAttempt(attempt_id, worker_id);
  if (state == AttemptState::kDone || state == AttemptState::kFailed) return std::nullopt;
  if (state == AttemptState::kLost) return "its lease ran out";
  if (state == AttemptState::kCancelled) return "the experiment was cancelled";
  return "this coordinator did not give this worker that attempt";
}

}  // namespace kvlab
