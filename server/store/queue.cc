#include <tuple>

#include "server/store/job_rows.h"

namespace kvlab {
namespace {

// One step down the index jobs_by_state.
std::optional<Job> FirstQueuedWhere(Database& db, const char* condition, const JobKey& span,
                                    int64_t span_end) {
  Query rows = db.Select(
      fmt::format("SELECT {} FROM jobs WHERE state = 'queued' AND experiment_id = ? AND {} "
                  "AND NOT troubled ORDER BY context, span_end, id LIMIT 1",
                  kJobColumns, condition),
      span.experiment_id, span.context, span_end);
  if (Job job; NextJob(rows, job)) return job;
  return std::nullopt;
}

std::vector<Attempt> ReadAttempts(Query& rows) {
  std::vector<Attempt> attempts;
  std::optional<ErrorKind> kind;
  std::string error;
  for (Attempt attempt; rows.Next(attempt.id, attempt.worker, attempt.device, attempt.state,
                                  attempt.started_ms, attempt.ended_ms, kind, error);) {
    attempts.push_back(attempt);
    if (kind) attempts.back().failure = Failure{*kind, error};
  }
  return attempts;
}

}  // namespace

std::optional<Job> Store::FirstQueuedOnSpan(const JobKey& span) {
  return FirstQueuedWhere(*db_, "context = ? AND span_end = ?", span, span.span_end);
}

std::optional<Job> Store::FirstQueuedAfterSpan(const JobKey& span) {
  return FirstQueuedWhere(*db_, "(context, span_end) >= (?, ?)", span, span.span_end + 1);
}

bool Store::IsRunningOnSpan(const JobKey& span) {
  return db_
      ->Select(
          "SELECT 1 FROM jobs WHERE state = 'running' AND experiment_id = ? AND context = ? "
          "AND span_end = ?",
          span.experiment_id, span.context, span.span_end)
      .Next();
}

std::vector<TroubledJob> Store::TroubledJobs(int64_t id) {
  Query rows = db_->Select(
      fmt::format("SELECT {} FROM jobs INDEXED BY troubled_jobs "
                  "WHERE state = 'queued' AND troubled AND experiment_id = ? ORDER BY id",
                  kJobColumns),
      id);
  std::vector<TroubledJob> jobs;
  for (Job job; NextJob(rows, job);) jobs.push_back({job, Setbacks(job.id)});
  return jobs;
}

std::vector<JobStatus> Store::Jobs(int64_t id, const std::vector<JobState>& states) {
  // The plus keeps SQLite from compiling it anew for each state, in hope of a partial index.
  Query rows = db_->Prepare(
      fmt::format("SELECT {}, reused_attempt_id IS NOT NULL, ("
                  "  SELECT experiment_id FROM attempts JOIN jobs twin ON twin.id = job_id"
                  "  WHERE attempts.id = jobs.twin_attempt_id) "
                  "FROM jobs WHERE state = +? AND experiment_id = ?",
                  kJobColumns));
  Query attempts = db_->Prepare(
      "SELECT id, worker, device, state, started_ms, ended_ms, error_kind, error "
      "FROM attempts WHERE job_id = ? ORDER BY id");
  std::vector<JobStatus> jobs;
  for (const JobState state : states) {
    rows.Bind(state, id);
    bool reused = false;
    std::optional<int64_t> twin_experiment;
    for (Job job; NextJob(rows, job, reused, twin_experiment);) {
      jobs.push_back({job.id, job.key, state, ReadAttempts(attempts.Bind(job.id))});
      jobs.back().reused = reused;
      if (state != JobState::kWaiting) continue;
      jobs.back().waiting_for = twin_experiment
                                    ? fmt::format("the same job of experiment {}", *twin_experiment)
                                    : "the prepare job";
    }
  }
  std::ranges::sort(jobs, {}, [](const JobStatus& job) {
    return std::tuple(job.key.context, job.key.span_end, job.id);
  });
  return jobs;
}

void Store::FailJob(const Job& job, const Failure& failure) {
  db_->Run("UPDATE jobs SET state = 'failed', error_kind = ?, error = ? WHERE id = ?", failure.kind,
           failure.message, job.id);
  NoteChange(job.key.experiment_id);
}

void Store::FailQueuedJobs(int64_t id, const Failure& failure) {
  db_->Run(
      "UPDATE jobs SET state = 'failed', error_kind = ?, error = ? "
      "WHERE state = 'queued' AND experiment_id = ?",
      failure.kind, failure.message, id);
  NoteChange(id);
}

int64_t Store::Retry(int64_t id) {
  return db_->Run(
      "UPDATE jobs SET troubled = 0, error_kind = NULL, error = NULL,"
      "  retried_after = (SELECT coalesce(max(id), 0) FROM attempts), state = iif("
      "  kind = 'prepare' OR EXISTS (SELECT 1 FROM preparations WHERE experiment_id = ?1),"
      "  'queued', 'waiting') "
      "WHERE state IN ('failed', 'cancelled') AND experiment_id = ?1",
      id);
}

int64_t Store::Cancel(int64_t id) {
  if (Summary(id).finished()) return 0;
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
