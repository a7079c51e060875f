#include "server/store/job_rows.h"

namespace kvlab {
namespace {

template <typename... Parameters>
std::vector<RunningAttempt> RunningWhere(Database& db, const char* condition,
                                         const Parameters&... parameters) {
  Query rows = db.Select(
      fmt::format(
          "SELECT {}, attempts.id, worker_id, worker, device, engine, script_trust, started_ms "
          "FROM attempts INDEXED BY one_job_per_worker CROSS JOIN jobs ON job_id = jobs.id "
          "WHERE attempts.state = 'running' AND {}",
          kJobColumns, condition),
      parameters...);
  std::vector<RunningAttempt> attempts;
  RunningAttempt found;
  WorkerIdentity& worker = found.worker;
  while (NextJob(rows, found.job, found.id, worker.id, worker.name, worker.device, worker.engine,
                 worker.scripts, found.started_ms)) {
    attempts.push_back(found);
  }
  return attempts;
}

}  // namespace

RunningAttempt Store::StartAttempt(const Job& queued, const WorkerIdentity& worker,
                                   const std::optional<std::string>& reuse_key) {
  const int64_t now = clock_.UnixMs();
  db_->Run("UPDATE jobs SET state = 'running' WHERE id = ?", queued.id);
  db_->Run("UPDATE experiments SET started_ms = ? WHERE id = ? AND started_ms IS NULL", now,
           queued.key.experiment_id);
  db_->Run(
      "INSERT INTO attempts (job_id, worker_id, worker, device, engine, reuse_key, state,"
      "  started_ms, script_trust) VALUES (?, ?, ?, ?, ?, ?, 'running', ?, ?)",
      queued.id, worker.id, worker.name, worker.device, worker.engine, reuse_key, now,
      worker.scripts);
  return {db_->last_id(), queued, worker, now};
}

void Store::FinishAttempt(const RunningAttempt& attempt, const Outcome& outcome) {
  if (const auto* failure = std::get_if<Failure>(&outcome)) {
    const bool handed_back = failure->kind == ErrorKind::kCancelled;
    return SetBack(attempt, handed_back ? AttemptState::kCancelled : AttemptState::kFailed,
                   *failure);
  }
  const Job& job = attempt.job;
  const int64_t id = job.key.experiment_id;
  InsertResult(job, outcome);
  EndAttempt(attempt, AttemptState::kDone);
  db_->Run("UPDATE jobs SET state = 'done' WHERE id = ?", job.id);
  if (job.key.kind == JobKind::kPrepare) {
    db_->Run("UPDATE experiments SET engine = ? WHERE id = ?", attempt.worker.engine, id);
    db_->Run("UPDATE jobs SET state = 'queued' WHERE state = 'waiting' AND experiment_id = ?", id);
  } else {
    db_->Run("UPDATE experiments SET worked_ms = worked_ms + max(0, ?) WHERE id = ?",
             clock_.UnixMs() - attempt.started_ms, id);
  }
}

void Store::LoseAttempt(const RunningAttempt& attempt, const std::string& reason) {
  SetBack(attempt, AttemptState::kLost, {ErrorKind::kUnavailable, reason});
}

void Store::EndAttempt(const RunningAttempt& attempt, AttemptState state,
                       const std::optional<Failure>& failure) {
  if (db_->Run("UPDATE attempts SET state = ?, ended_ms = ? WHERE id = ? AND state = 'running'",
               state, clock_.UnixMs(), attempt.id) == 0) {
    Fail(ErrorKind::kInternal, "attempt {} has already ended", attempt.id);
  }
  if (failure) {
    db_->Run("UPDATE attempts SET error_kind = ?, error = ?, error_detail = ? WHERE id = ?",
             failure->kind, failure->message, failure->detail, attempt.id);
  }
  NoteChange(attempt.job.key.experiment_id);
  for (const Job& follower : SelectJobs(*db_, "WHERE twin_attempt_id = ?", attempt.id)) {
    db_->Run("UPDATE jobs SET state = 'queued', twin_attempt_id = NULL WHERE id = ?", follower.id);
    if (state == AttemptState::kDone) FollowTwin(follower, {attempt.id, /*done=*/true});
  }
}

void Store::SetBack(const RunningAttempt& attempt, AttemptState state, Failure failure) {
  EndAttempt(attempt, state, failure);
  const std::vector<Setback> setbacks = Setbacks(attempt.job.id);
  if (failure.kind != ErrorKind::kBadInput &&
      std::ranges::count_if(setbacks, &Setback::is_strike) < kMaxStrikes) {
    db_->Run("UPDATE jobs SET state = 'queued', troubled = ? WHERE id = ?", !setbacks.empty(),
             attempt.job.id);
    return;
  }
  if (state == AttemptState::kLost) {
    failure.message = fmt::format("gave up after {} attempts: {}", kMaxStrikes, failure.message);
  }
  FailJob(attempt.job, failure);
}

std::vector<Setback> Store::Setbacks(int64_t job_id) {
  Query rows = db_->Select(
      "SELECT worker_id, worker, ended_ms, error_kind, error, error_detail FROM attempts "
      "WHERE job_id = ?1 AND id > (SELECT retried_after FROM jobs WHERE id = ?1) "
      "AND state IN ('failed', 'lost') AND error_kind != 'not_here' ORDER BY id",
      job_id);
  std::vector<Setback> setbacks;
  for (Setback s; rows.Next(s.worker_id, s.rig, s.ended_ms, s.failure.kind, s.failure.message,
                            s.failure.detail);) {
    setbacks.push_back(s);
  }
  return setbacks;
}

std::vector<RunningAttempt> Store::RunningAttempts() { return RunningWhere(*db_, "TRUE"); }

std::optional<RunningAttempt> Store::RunningAttemptOf(const std::string& worker_id) {
  std::vector<RunningAttempt> attempts = RunningWhere(*db_, "worker_id = ?", worker_id);
  if (attempts.empty()) return std::nullopt;
  return std::move(attempts.front());
}

std::optional<std::string> Store::RefusalOfEnded(int64_t attempt_id, const std::string& worker_id) {
  Query row = db_->Select("SELECT state, error FROM attempts WHERE id = ? AND worker_id = ?",
                          attempt_id, worker_id);
  AttemptState state{};
  std::optional<std::string> error;
  if (!row.Next(state, error)) return "this coordinator did not give this worker that attempt";
  if (state == AttemptState::kLost) return "its lease ran out";
  // A cancelled attempt has an error only if the worker itself gave the job up.
  if (state == AttemptState::kCancelled && !error) return "the experiment was cancelled";
  return std::nullopt;
}

std::optional<Twin> Store::FindTwin(const std::string& reuse_key, const std::string& device) {
  Query row = db_->Select(
      "SELECT id, state = 'done' AS done FROM attempts WHERE reuse_key = ? "
      "AND state IN ('done', 'running') AND instr(lower(device), lower(?)) "
      "ORDER BY done DESC, id DESC LIMIT 1",
      reuse_key, device);
  if (Twin twin; row.Next(twin.attempt_id, twin.done)) return twin;
  return std::nullopt;
}

void Store::FollowTwin(const Job& job, const Twin& twin) {
  if (!twin.done) {
    db_->Run("UPDATE jobs SET state = 'waiting', twin_attempt_id = ? WHERE id = ?", twin.attempt_id,
             job.id);
    return;
  }
  CopyArmResult(twin.attempt_id, job);
  db_->Run("UPDATE jobs SET state = 'done', reused_attempt_id = ? WHERE id = ?", twin.attempt_id,
           job.id);
  db_->Run(
      "UPDATE experiments SET reused_jobs = reused_jobs + 1,"
      "  reused_contexts = reused_contexts + ? WHERE id = ?",
      job.key.sample.context, job.key.experiment_id);
  NoteChange(job.key.experiment_id);
}

void Store::AddDrain(const std::string& worker_id) {
  db_->Run("INSERT INTO drains VALUES (?) ON CONFLICT DO NOTHING", worker_id);
}

std::set<std::string> Store::Drains() {
  return db_->Column<std::set<std::string>>("SELECT worker_id FROM drains");
}

}  // namespace kvlab
