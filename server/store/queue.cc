#include <tuple>

#include "server/store/database.h"
#include "server/store/store.h"

namespace kvlab {
namespace {

// The columns that NextJob reads.
constexpr const char* kJobColumns = "jobs.id, experiment_id, kind, context, span_end, arm";

template <typename... Columns>
bool NextJob(Query& rows, Job& job, Columns&... more) {
  JobKey& key = job.key;
  return rows.Next(job.id, key.experiment_id, key.kind, key.context, key.span_end, key.arm,
                   more...);
}

// One step down the index jobs_by_state.
template <typename... Parameters>
std::optional<Job> FirstQueuedWhere(Database& db, const char* condition,
                                    const Parameters&... parameters) {
  Query rows = db.Select(fmt::format("SELECT {} FROM jobs WHERE state = 'queued' AND {} "
                                     "ORDER BY experiment_id, context, span_end, id LIMIT 1",
                                     kJobColumns, condition),
                         parameters...);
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

std::optional<Job> Store::FirstQueued() { return FirstQueuedWhere(*db_, "TRUE"); }

std::optional<Job> Store::FirstQueuedOnSpan(const JobKey& span) {
  return FirstQueuedWhere(*db_, "experiment_id = ? AND context = ? AND span_end = ?",
                          span.experiment_id, span.context, span.span_end);
}

std::optional<Job> Store::FirstQueuedAfterSpan(const JobKey& span) {
  return FirstQueuedWhere(*db_, "experiment_id = ? AND (context, span_end) >= (?, ?)",
                          span.experiment_id, span.context, span.span_end + 1);
}

RunningAttempt Store::StartAttempt(const Job& queued, const WorkerIdentity& worker) {
  RunningAttempt attempt{.job = queued, .worker = worker, .started_ms = clock_.UnixMs()};
  db_->Transact([&] {
    db_->Run("UPDATE jobs SET state = 'running' WHERE id = ?", queued.id);
    db_->Run("UPDATE experiments SET started_ms = ? WHERE id = ? AND started_ms IS NULL",
             attempt.started_ms, queued.key.experiment_id);
    db_->Run(
        "INSERT INTO attempts (job_id, worker_id, worker, device, state, started_ms) "
        "VALUES (?, ?, ?, ?, 'running', ?)",
        queued.id, worker.id, worker.name, worker.device, attempt.started_ms);
    attempt.id = db_->last_id();
  });
  return attempt;
}

void Store::FinishAttempt(const RunningAttempt& attempt, const Outcome& outcome) {
  const Job& job = attempt.job;
  db_->Transact([&] {
    if (outcome.failure) return Strike(attempt, AttemptState::kFailed, *outcome.failure);
    EndAttempt(attempt, AttemptState::kDone);
    InsertResult(job, outcome);
    db_->Run("UPDATE jobs SET state = 'done' WHERE id = ?", job.id);
    if (job.key.kind == JobKind::kPrepare) {
      db_->Run("UPDATE jobs SET state = 'queued' WHERE state = 'waiting' AND experiment_id = ?",
               job.key.experiment_id);
    } else {
      db_->Run("UPDATE experiments SET worked_ms = worked_ms + max(0, ?) WHERE id = ?",
               clock_.UnixMs() - attempt.started_ms, job.key.experiment_id);
    }
  });
}

void Store::LoseAttempt(const RunningAttempt& attempt, const std::string& reason) {
  db_->Transact([&] { Strike(attempt, AttemptState::kLost, {ErrorKind::kUnavailable, reason}); });
}

void Store::EndAttempt(const RunningAttempt& attempt, AttemptState state) {
  const int64_t now = clock_.UnixMs();
  if (db_->Run("UPDATE attempts SET state = ?, ended_ms = ? WHERE id = ? AND state = 'running'",
               state, now, attempt.id) == 0) {
    Fail(ErrorKind::kInternal, "attempt {} has already ended", attempt.id);
  }
  db_->Run("UPDATE experiments SET changed_ms = ? WHERE id = ?", now,
           attempt.job.key.experiment_id);
}

void Store::Strike(const RunningAttempt& attempt, AttemptState state, const Failure& failure) {
  EndAttempt(attempt, state);
  db_->Run("UPDATE attempts SET error_kind = ?, error = ? WHERE id = ?", failure.kind,
           failure.message, attempt.id);
  const int allowed = failure.kind == ErrorKind::kBadInput ? 1 : kMaxAttempts;
  db_->Run(
      "UPDATE jobs SET strikes = strikes + 1, state = iif(strikes + 1 < ?, 'queued', 'failed') "
      "WHERE id = ?",
      allowed, attempt.job.id);
}

std::vector<RunningAttempt> Store::RunningAttempts() {
  Query rows =
      db_->Select(fmt::format("SELECT {}, attempts.id, worker_id, worker, device, started_ms "
                              "FROM jobs CROSS JOIN attempts ON job_id = jobs.id "
                              "WHERE jobs.state = 'running' AND attempts.state = 'running'",
                              kJobColumns));
  std::vector<RunningAttempt> attempts;
  for (RunningAttempt found; NextJob(rows, found.job, found.id, found.worker.id, found.worker.name,
                                     found.worker.device, found.started_ms);) {
    attempts.push_back(found);
  }
  return attempts;
}

std::optional<AttemptState> Store::StateOfAttempt(int64_t attempt_id,
                                                  const std::string& worker_id) {
  return db_->Value<AttemptState>("SELECT state FROM attempts WHERE id = ? AND worker_id = ?",
                                  attempt_id, worker_id);
}

std::vector<JobStatus> Store::Jobs(int64_t id, const std::vector<JobState>& states) {
  Query rows = db_->Prepare(
      fmt::format("SELECT {} FROM jobs WHERE state = ? AND experiment_id = ?", kJobColumns));
  Query attempts = db_->Prepare(
      "SELECT id, worker, device, state, started_ms, ended_ms, error_kind, error "
      "FROM attempts WHERE job_id = ? ORDER BY id");
  std::vector<JobStatus> jobs;
  for (const JobState state : states) {
    rows.Bind(state, id);
    for (Job job; NextJob(rows, job);) {
      jobs.push_back({job.id, job.key, state, ReadAttempts(attempts.Bind(job.id))});
    }
  }
  std::ranges::sort(jobs, {}, [](const JobStatus& job) {
    return std::tuple(job.key.context, job.key.span_end, job.id);
  });
  return jobs;
}

int64_t Store::Retry(int64_t id) {
  int64_t changed = 0;
  db_->Transact([&] {
    changed = db_->Run(
        "UPDATE jobs SET strikes = 0, state = iif("
        "  kind = 'prepare' OR EXISTS (SELECT 1 FROM preparations WHERE experiment_id = ?1),"
        "  'queued', 'waiting') "
        "WHERE state IN ('failed', 'cancelled') AND experiment_id = ?1",
        id);
  });
  return changed;
}

int64_t Store::Cancel(int64_t id) {
  if (Summary(id).finished()) return 0;
  const int64_t now = clock_.UnixMs();
  int64_t changed = 0;
  db_->Transact([&] {
    db_->Run(
        "UPDATE attempts SET state = 'cancelled', ended_ms = ? WHERE state = 'running' AND "
        "job_id IN (SELECT id FROM jobs WHERE state = 'running' AND experiment_id = ?)",
        now, id);
    db_->Run("UPDATE experiments SET changed_ms = ? WHERE id = ?", now, id);
    changed = db_->Run(
        "UPDATE jobs SET state = 'cancelled' "
        "WHERE state IN ('waiting', 'queued', 'running') AND experiment_id = ?",
        id);
  });
  return changed;
}

}  // namespace kvlab
