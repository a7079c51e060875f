#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/report.h"
#include "server/clock.h"

namespace kvlab {

class Database;

struct Job {
  int64_t id = 0;
  JobKey key;
};

struct RunningAttempt {
  int64_t id = 0;
  Job job;
  WorkerIdentity worker;
  int64_t started_ms = 0;
};

// The tokens in the spans of an experiment's jobs, and the time that the done ones took.
struct Workload {
  int64_t total_tokens = 0;
  int64_t done_tokens = 0;
  int64_t pending_tokens = 0;  // Waiting, queued or running.
  int64_t worked_ms = 0;
};

// All that the coordinator keeps on disk. A method that writes is one transaction: once it returns,
// the change survives a crash, and if it throws, nothing has changed. One thread at a time.
class Store {
 public:
  // A job fails with this many failed or lost attempts.
  static constexpr int kMaxAttempts = 3;

  // Creates or migrates the file. Refuses, untouched, one from a newer version or another program.
  // Throws kUnavailable if another coordinator has it open.
  Store(const std::filesystem::path& file, const Clock& clock);
  ~Store();

  // Experiments (experiments.cc).

  // `texts` is by SHA-256. The prepare job is queued, and the others wait for it. Returns the id.
  int64_t AddExperiment(const Experiment& experiment,
                        const std::map<std::string, std::string>& texts,
                        const std::vector<JobKey>& jobs);

  // `reference` is an id, a name (its latest run) or empty (the latest). Refuses an unknown one.
  int64_t FindExperiment(const std::string& reference);

  std::vector<int64_t> ExperimentIds();
  ExperimentSummary Summary(int64_t id);
  Experiment LoadExperiment(int64_t id);
  std::optional<Prepared> LoadPrepared(int64_t id);
  std::optional<std::string> LoadText(const std::string& sha256);
  Workload WorkloadOf(int64_t id, int64_t scored);

  // The queue (queue.cc). Its order is by experiment, context, span end, then as planned.

  std::optional<Job> FirstQueued();
  std::optional<Job> FirstQueuedOnSpan(const JobKey& span);
  std::optional<Job> FirstQueuedAfterSpan(const JobKey& span);  // In the same experiment.

  RunningAttempt StartAttempt(const Job& queued, const WorkerIdentity& worker);

  // Stores a checked outcome and ends the attempt. A failure queues the job again, unless it is bad
  // input or the last attempt. A done prepare job queues the jobs that wait for it.
  void FinishAttempt(const RunningAttempt& attempt, const Outcome& outcome);

  // Like a failure, for an attempt whose lease ran out.
  void LoseAttempt(const RunningAttempt& attempt, const std::string& reason);

  std::vector<RunningAttempt> RunningAttempts();
  std::optional<AttemptState> StateOfAttempt(int64_t attempt_id, const std::string& worker_id);

  // The experiment's jobs in those states, with their attempts, in the queue's order.
  std::vector<JobStatus> Jobs(int64_t id, const std::vector<JobState>& states);

  // Each returns how many jobs it changed.
  int64_t Retry(int64_t id);
  int64_t Cancel(int64_t id);

  // Results (results.cc).

  std::vector<SpanRow> SpanRows(int64_t id);
  std::vector<ProbeRow> ProbeRows(int64_t id);
  std::optional<NoiseResult> Noise(int64_t id);

 private:
  // These run inside a transaction.
  void InsertResult(const Job& job, const Outcome& outcome);
  void EndAttempt(const RunningAttempt& attempt, AttemptState state);
  void Strike(const RunningAttempt& attempt, AttemptState state, const Failure& failure);

  std::unique_ptr<Database> db_;
  const Clock& clock_;
};

}  // namespace kvlab
