#include <fmt/format.h>

#include <cstdlib>
#include <iterator>
#include <sstream>

#include "common/job/scripts.h"
#include "common/wire/encoding.h"
#include "server/store/database.h"
#include "server/store/job_rows.h"
#include "server/store/shared_rows.h"
#include "server/store/store.h"

namespace kvlab {
namespace {

// kCounts[state] is the member of JobCounts that counts the jobs in that JobState.
constexpr int64_t JobCounts::*kCounts[] = {&JobCounts::waiting, &JobCounts::queued,
                                           &JobCounts::running, &JobCounts::done,
                                           &JobCounts::failed,  &JobCounts::cancelled};

ExperimentState StateOf(const JobCounts& jobs, bool started) {
  // A job waits either for the prepare job or for an identical job that is already running. No job
  // is done before the prepare job. So once any job is done, a waiting job must be waiting for a
  // running one, and the experiment is not finished.
  if (jobs.queued + jobs.running > 0 || (jobs.waiting > 0 && jobs.done > 0)) {
    return started ? ExperimentState::kRunning : ExperimentState::kQueued;
  }
  if (jobs.cancelled > 0) return ExperimentState::kCancelled;
  return jobs.failed > 0 ? ExperimentState::kFailed : ExperimentState::kDone;
}

std::vector<std::string> SplitWords(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace

int64_t Store::AddExperiment(const Experiment& experiment, const SubmitOptions& options,
                             bool remote, const std::map<std::string, std::string>& texts,
                             const std::vector<JobKey>& jobs) {
  for (const auto& [sha256, contents] : texts) {
    db_->Run("INSERT INTO texts VALUES (?, ?) ON CONFLICT DO NOTHING", sha256, Blob(contents));
  }
  db_->Run(
      "INSERT INTO experiments (name, model, overridden, smoke, priority, device, fresh, remote,"
      "  submitted_ms, changed_ms, dump, has_scripts, search_round, idempotency_key) "
      "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9, ?10, ?11, ?12, nullif(?13, ''))",
      experiment.name, experiment.model.source,
      fmt::format("{}", fmt::join(experiment.overridden, " ")), experiment.smoke, options.priority,
      options.device, options.fresh, remote, clock_.UnixMs(), experiment.dump() != nullptr,
      !experiment.scripts.empty(), options.search_round, options.idempotency_key);
  const int64_t id = db_->last_id();
  db_->Run("INSERT INTO definitions VALUES (?, ?)", id, Blob(Encode(experiment)));
  InsertReferences(*db_, id, experiment);
  InsertJobs(id, experiment, jobs);
  return id;
}

void Store::Redefine(int64_t id, const Experiment& experiment, const std::vector<JobKey>& jobs) {
  db_->Run("UPDATE definitions SET experiment = ? WHERE experiment_id = ?",
           Blob(Encode(experiment)), id);
  db_->Run("UPDATE experiments SET has_scripts = ? WHERE id = ?", !experiment.scripts.empty(), id);
  db_->Run("DELETE FROM jobs WHERE state = 'waiting' AND experiment_id = ?", id);
  InsertJobs(id, experiment, jobs);
}

void Store::InsertJobs(int64_t id, const Experiment& experiment, const std::vector<JobKey>& jobs) {
  Query insert = db_->Prepare(
      "INSERT INTO jobs (experiment_id, kind, context, recall, span_end, arm, runs_scripts, state) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?)");
  std::map<std::pair<JobKind, std::string>, std::optional<bool>> known;
  for (const JobKey& job : jobs) {
    const JobState state = job.kind == JobKind::kPrepare ? JobState::kQueued : JobState::kWaiting;
    std::optional<bool>& runs_scripts = known[{job.kind, job.arm}];
    if (!runs_scripts && !experiment.scripts.empty()) runs_scripts = RunsScripts(job, experiment);
    insert
        .Bind(id, job.kind, job.sample.context, StoredRecall(job), job.sample.span_end, job.arm,
              runs_scripts, state)
        .Run();
  }
}

int64_t Store::FindExperiment(const std::string& reference) {
  if (reference.empty()) {
    const auto id =
        db_->Value<int64_t>("SELECT max(id) FROM experiments WHERE NOT dump AND NOT search_round");
    if (id) return *id;
    Refuse("no experiment has been submitted yet, or none is left");
  }
  const bool is_id = reference.find_first_not_of("0123456789") == std::string::npos;
  const auto id = db_->Value<int64_t>(is_id ? "SELECT id FROM experiments WHERE id = ?"
                                            : "SELECT id FROM experiments WHERE name = ? AND NOT "
                                              "dump ORDER BY search_round, id DESC LIMIT 1",
                                      reference);
  if (id) return *id;
  if (is_id) RefuseIfDeleted(std::strtoll(reference.c_str(), nullptr, 10));
  Refuse("no experiment has the {} {:?}", is_id ? "id" : "name", reference);
}

std::optional<int64_t> Store::FindByKey(const std::string& idempotency_key) {
  return db_->Value<int64_t>("SELECT id FROM experiments WHERE idempotency_key = ?",
                             idempotency_key);
}

// Ids increase and are never reused, so a missing id that is not above the last one was deleted.
void Store::RefuseIfDeleted(int64_t id) {
  Query row = db_->Select(
      "SELECT 1 FROM sqlite_sequence WHERE name = 'experiments' AND ?1 BETWEEN 1 AND seq "
      "AND NOT EXISTS (SELECT 1 FROM experiments WHERE id = ?1)",
      id);
  if (row.Next()) Refuse("experiment {} was deleted", id);
}

std::optional<Ancestor> Store::FindAncestor(int64_t id) {
  Query row = db_->Select(
      "SELECT experiment, fingerprint FROM deleted_ancestors WHERE id = ?1 "
      "UNION ALL SELECT experiment, NULL FROM definitions WHERE experiment_id = ?1",
      id);
  std::string definition;
  std::optional<std::string> fingerprint;
  if (!row.Next(definition, fingerprint)) return std::nullopt;
  const Experiment whole = DecodeExperiment(definition);
  return Ancestor{{.arms = whole.arms, .bars = whole.bars, .extends = whole.extends},
                  fingerprint ? *fingerprint : FingerprintOf(id)};
}

std::vector<int64_t> Store::ExperimentIds() {
  return db_->Column<std::vector<int64_t>>("SELECT id FROM experiments ORDER BY id");
}

std::vector<int64_t> Store::UnfinishedDumps() {
  return db_->Column<std::vector<int64_t>>(
      "SELECT DISTINCT id FROM experiments JOIN job_counts ON experiment_id = id "
      "WHERE dump AND state IN ('queued', 'running') AND jobs > 0");
}

const std::map<int64_t, OpenExperiment>& Store::OpenExperiments() {
  if (!open_) {
    db_->Run(
        "INSERT OR IGNORE INTO changed_experiments SELECT experiment_id "
        "FROM job_counts INDEXED BY open_experiments WHERE state = 'queued' AND jobs > 0");
    open_.emplace();
  }
  Query rows = db_->Select(
      "SELECT id, priority, device, fresh, smoke, engine, has_scripts, remote,"
      "  (SELECT jobs FROM job_counts WHERE experiment_id = id AND state = 'running'),"
      "  (SELECT jobs FROM job_counts WHERE experiment_id = id AND state = 'done'),"
      "  (SELECT jobs FROM job_counts WHERE experiment_id = id AND state = 'queued') "
      "FROM changed_experiments CROSS JOIN experiments USING (id)");
  OpenExperiment open;
  SubmitOptions& options = open.options;
  for (int64_t queued = 0;
       rows.Next(open.id, options.priority, options.device, options.fresh, open.smoke, open.engine,
                 open.has_scripts, open.remote, open.running, open.done, queued);) {
    if (queued > 0) {
      (*open_)[open.id] = open;
    } else {
      open_->erase(open.id);
    }
  }
  db_->Run("DELETE FROM changed_experiments");
  return *open_;
}

ExperimentSummary Store::Summary(int64_t id) {
  ExperimentSummary summary{.id = id};
  std::string overridden;
  int64_t changed_ms = 0;
  SubmitOptions& options = summary.options;
  Query row = db_->Select(
      "SELECT name, model, overridden, submitted_ms, started_ms, changed_ms, priority, device,"
      "  fresh, search_round, idempotency_key, withdrawn FROM experiments WHERE id = ?",
      id);
  if (!row.Next(summary.name, summary.model, overridden, summary.submitted_ms, summary.started_ms,
                changed_ms, options.priority, options.device, options.fresh, options.search_round,
                options.idempotency_key, summary.withdrawn)) {
    RefuseIfDeleted(id);
  }
  summary.overridden = SplitWords(overridden);

  Query counts = db_->Select("SELECT state, jobs FROM job_counts WHERE experiment_id = ?", id);
  JobState state{};
  for (int64_t jobs = 0; counts.Next(state, jobs);) {
    summary.jobs.*kCounts[static_cast<int>(state)] = jobs;
  }
  summary.state = StateOf(summary.jobs, summary.started_ms.has_value());
  if (summary.finished()) summary.finished_ms = changed_ms;

  Query failed = db_->Select(
      "SELECT error_kind, error, error_detail FROM jobs "
      "WHERE state = 'failed' AND experiment_id = ? ORDER BY context, recall, span_end, id LIMIT 1",
      id);
  if (Failure failure; failed.Next(failure.kind, failure.message, failure.detail)) {
    summary.failure = failure;
  }
  return summary;
}

Experiment Store::LoadExperiment(int64_t id) {
  RefuseIfDeleted(id);
  return DecodeExperiment(
      db_->Value<std::string>("SELECT experiment FROM definitions WHERE experiment_id = ?", id)
          .value());
}

bool Store::IsRemote(int64_t id) {
  return db_->Value<bool>("SELECT remote FROM experiments WHERE id = ?", id).value_or(false);
}

std::string Store::EngineOf(int64_t id) {
  return db_->Value<std::string>("SELECT engine FROM experiments WHERE id = ?", id).value_or("");
}

std::optional<std::string> Store::LoadText(const std::string& sha256) {
  return db_->Value<std::string>("SELECT contents FROM texts WHERE sha256 = ?", sha256);
}

Workload Store::WorkloadOf(int64_t id, int64_t scored) {
  Workload load;
  // The EXISTS clause leaves out the prepare job, which scores no tokens.
  db_->Select(
         "WITH tokens AS ("
         "  SELECT state, contexts + ?2 * (jobs - EXISTS ("
         "    SELECT 1 FROM jobs WHERE state = c.state AND experiment_id = ?1 AND context = 0"
         "    AND recall = -1 AND span_end = 0"
         "  )) AS n FROM job_counts c WHERE experiment_id = ?1) "
         "SELECT sum(n), sum(n * (state = 'done')),"
         "  sum(n * (state IN ('waiting', 'queued', 'running'))),"
         "  worked_ms, reused_contexts + ?2 * reused_jobs FROM tokens, experiments WHERE id = ?1",
         id, scored)
      .Next(load.total_tokens, load.done_tokens, load.pending_tokens, load.worked_ms,
            load.reused_tokens);
  return load;
}

}  // namespace kvlab
