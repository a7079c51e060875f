#include <tuple>
#include <unordered_set>

#include "server/store/job_rows.h"

namespace kvlab {
namespace {

// Once the tracebacks in a list of jobs total this many bytes, repeated ones are left out.
constexpr size_t kMostDetailBytes = 1 << 20;

constexpr const char* kFailJobs =
    "UPDATE jobs SET state = 'failed', error_kind = ?, error = ?, error_detail = ?";

// Returns the first queued job in `span`'s experiment that meets the SQL `condition` and is not a
// TroubledJob, with one lookup in an index. The condition's parameters are `span`'s context and
// recall, followed by `more`.
std::optional<Job> FirstQueuedWhere(Database& db, const char* condition, const JobKey& span,
                                    bool skip_scripts, const auto&... more) {
  Query rows = db.Select(
      fmt::format("SELECT {} FROM jobs {} state = 'queued' AND experiment_id = ? AND {} "
                  "AND NOT troubled ORDER BY context, recall, span_end, id LIMIT 1",
                  kJobColumns,
                  skip_scripts ? "INDEXED BY jobs_by_scripts WHERE runs_scripts = 0 AND" : "WHERE",
                  condition),
      span.experiment_id, span.sample.context, StoredRecall(span), more...);
  if (Job job; NextJob(rows, job)) return job;
  return std::nullopt;
}

std::vector<Attempt> ReadAttempts(Query& rows) {
  std::vector<Attempt> attempts;
  std::optional<ErrorKind> kind;
  std::string error;
  std::string detail;
  for (Attempt attempt; rows.Next(attempt.id, attempt.worker, attempt.device, attempt.state,
                                  attempt.started_ms, attempt.ended_ms, kind, error, detail);) {
    attempts.push_back(attempt);
    if (kind) attempts.back().failure = Failure{*kind, error, detail};
  }
  return attempts;
}

class DetailBudget {
 public:
  void Spend(JobStatus& job) {
    Spend(job.failure);
    for (Attempt& attempt : job.attempts) Spend(attempt.failure);
  }

 private:
  void Spend(std::optional<Failure>& failure) {
    if (!failure) return;
    std::string& detail = failure->detail;
    if (!seen_.insert(detail).second && bytes_ > kMostDetailBytes) detail = std::string();
    detail.shrink_to_fit();
    bytes_ += detail.size();
  }

  std::unordered_set<std::string> seen_;
  size_t bytes_ = 0;
};

}  // namespace

std::optional<Job> Store::FirstQueuedOnSpan(const JobKey& span, const EndRange& ends,
                                            bool skip_scripts) {
  return FirstQueuedWhere(*db_, "context = ? AND recall = ? AND span_end BETWEEN ? AND ?", span,
                          skip_scripts, ends.first, ends.last);
}

std::optional<Job> Store::FirstQueuedAfterSpan(const JobKey& span, bool skip_scripts) {
  return FirstQueuedWhere(*db_, "(context, recall, span_end) >= (?, ?, ?)", span, skip_scripts,
                          span.sample.span_end + 1);
}

std::optional<Job> Store::FindQueued(const JobKey& job) {
  return FirstQueuedWhere(*db_, "context = ? AND recall = ? AND span_end = ? AND arm = ?", job,
                          /*skip_scripts=*/false, job.sample.span_end, job.arm);
}

bool Store::HasQueued(int64_t id, bool runs_scripts) {
  return db_
      ->Select(
          "SELECT 1 FROM jobs INDEXED BY jobs_by_scripts "
          "WHERE state = 'queued' AND experiment_id = ? AND runs_scripts = ?",
          id, runs_scripts)
      .Next();
}

std::set<int64_t> Store::QueuedScriptJobs(int64_t id) {
  return db_->Column<std::set<int64_t>>(
      "SELECT id FROM jobs INDEXED BY jobs_by_scripts "
      "WHERE state = 'queued' AND experiment_id = ? AND runs_scripts = 1",
      id);
}

bool Store::IsRunningOnSpan(const JobKey& span, const EndRange& ends) {
  return db_
      ->Select(
          "SELECT 1 FROM jobs WHERE state = 'running' AND experiment_id = ? AND context = ? "
          "AND recall = ? AND span_end BETWEEN ? AND ?",
          span.experiment_id, span.sample.context, StoredRecall(span), ends.first, ends.last)
      .Next();
}

std::vector<TroubledJob> Store::TroubledJobs(int64_t id) {
  constexpr const char* kTroubled =
      "INDEXED BY troubled_jobs WHERE state = 'queued' AND troubled AND experiment_id = ? ORDER BY "
      "id";
  std::vector<TroubledJob> jobs;
  for (const Job& job : SelectJobs(*db_, kTroubled, id)) jobs.push_back({job, Setbacks(job.id)});
  return jobs;
}

std::set<int64_t> Store::TroubledExperiments() {
  return db_->Column<std::set<int64_t>>(
      "SELECT DISTINCT experiment_id FROM jobs INDEXED BY troubled_jobs "
      "WHERE state = 'queued' AND troubled");
}

std::vector<JobStatus> Store::Jobs(int64_t id, const std::vector<JobState>& states) {
  // With a plain `?`, SQLite would recompile this query each time that a state is bound, to see
  // whether a partial index applies to that state. Writing `+?` prevents that.
  Query rows = db_->Prepare(
      fmt::format("SELECT {}, reused_attempt_id IS NOT NULL, ("
                  "  SELECT experiment_id FROM attempts JOIN jobs twin ON twin.id = job_id"
                  "  WHERE attempts.id = jobs.twin_attempt_id), error_kind, error, error_detail "
                  "FROM jobs WHERE state = +? AND experiment_id = ?",
                  kJobColumns));
  // The last condition skips an attempt that is this job's only because HandOverReusedAttempts()
  // moved it here from a deleted experiment.
  Query attempts = db_->Prepare(
      "SELECT id, worker, device, state, started_ms, ended_ms, error_kind, error, error_detail "
      "FROM attempts WHERE job_id = ?1 "
      "AND id IS NOT (SELECT reused_attempt_id FROM jobs WHERE id = ?1) ORDER BY id");
  std::vector<JobStatus> jobs;
  DetailBudget details;
  for (const JobState state : states) {
    rows.Bind(state, id);
    bool reused = false;
    std::optional<int64_t> twin_experiment;
    std::optional<ErrorKind> kind;
    std::string error;
    std::string detail;
    for (Job job; NextJob(rows, job, reused, twin_experiment, kind, error, detail);) {
      jobs.push_back({job.id, job.key, state, ReadAttempts(attempts.Bind(job.id))});
      jobs.back().reused = reused;
      if (kind) jobs.back().failure = {*kind, error, detail};
      details.Spend(jobs.back());
      if (state != JobState::kWaiting) continue;
      jobs.back().waiting_for = twin_experiment
                                    ? fmt::format("the same job of experiment {}", *twin_experiment)
                                    : "the prepare job";
    }
  }
  std::ranges::sort(jobs, {},
                    [](const JobStatus& job) { return std::tuple(job.key.sample, job.id); });
  return jobs;
}

void Store::FailJob(const Job& job, const Failure& failure) {
  db_->Run(fmt::format("{} WHERE id = ?", kFailJobs), failure.kind, failure.message, failure.detail,
           job.id);
  NoteChange(job.key.experiment_id);
}

void Store::FailQueuedJobs(int64_t id, const Failure& failure) {
  db_->Run(fmt::format("{} WHERE state = 'queued' AND experiment_id = ?", kFailJobs), failure.kind,
           failure.message, failure.detail, id);
  NoteChange(id);
}

void Store::FailQueuedScriptJobs(int64_t id, const Failure& failure) {
  for (const int64_t job_id : QueuedScriptJobs(id)) FailJob({job_id, {id}}, failure);
}

int64_t Store::FailUnfittedJobs(int64_t id, const std::vector<FailedFit>& fits) {
  if (fits.empty()) return 0;
  std::map<std::string, const Failure*> by_arm;
  for (const FailedFit& fit : fits) by_arm.emplace(fit.arm, &fit.failure);
  int64_t failed = 0;
  for (const Job& job : SelectJobs(*db_, "WHERE state = 'queued' AND experiment_id = ?", id)) {
    // A dump job names no arm. Its experiment has only one arm, so any failed fit is that arm's.
    const auto fit = by_arm.find(job.key.kind == JobKind::kDump ? fits.front().arm : job.key.arm);
    if (fit == by_arm.end()) continue;
    FailJob(job, *fit->second);
    ++failed;
  }
  return failed;
}

int64_t Store::Retry(int64_t id) {
  db_->Run("UPDATE experiments SET withdrawn = 0 WHERE id = ?", id);
  return db_->Run(
      "UPDATE jobs SET troubled = 0, error_kind = NULL, error = NULL, error_detail = NULL,"
      "  retried_after = (SELECT coalesce(max(id), 0) FROM attempts), state = iif("
      "  kind = 'prepare' OR EXISTS (SELECT 1 FROM preparations WHERE experiment_id = ?1),"
      "  'queued', 'waiting') "
      "WHERE state IN ('failed', 'cancelled') AND experiment_id = ?1",
      id);
}

int64_t Store::Cancel(int64_t id, bool withdrawn) {
  const bool finished = Summary(id).finished();
  // `withdrawn` marks an automatic cancellation, which other clients may undo by retrying. A user's
  // own cancellation clears that mark, even if the experiment has already stopped.
  if (!finished || !withdrawn)
    db_->Run("UPDATE experiments SET withdrawn = ? WHERE id = ?", withdrawn, id);
  if (finished) return 0;
  for (const RunningAttempt& attempt : RunningAttempts()) {
    if (attempt.job.key.experiment_id == id) EndAttempt(attempt, AttemptState::kCancelled);
  }
  NoteChange(id);
  return db_->Run(
      "UPDATE jobs SET state = 'cancelled', twin_attempt_id = NULL "
      "WHERE state IN ('waiting', 'queued', 'running') AND experiment_id = ?",
      id);
}

void Store::NoteChange(int64_t id) {
  db_->Run("UPDATE experiments SET changed_ms = ? WHERE id = ?", clock_.UnixMs(), id);
}

}  // namespace kvlab
