#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/results/report.h"
#include "server/store/clock.h"

namespace kvlab {

class Database;

struct Job {
  int64_t id = 0;
  JobKey key;
  bool runs_scripts = false;
};

struct RunningAttempt {
  int64_t id = 0;
  Job job;
  WorkerIdentity worker;
  int64_t started_ms = 0;
};

// The span ends of the samples that share a reference pass.
struct EndRange {
  int64_t first = 0;
  int64_t last = 0;
};

// An experiment that has queued jobs, as the scheduler sees it.
struct OpenExperiment {
  int64_t id = 0;
  SubmitOptions options;
  bool smoke = false;
  std::optional<std::string> engine;  // The hash of the engine that prepared it, if any has.
  int64_t running = 0;
  int64_t done = 0;
  bool has_scripts = false;
  bool remote = false;
};

// A failed or lost attempt since its job's last retry. A missing model or Python is not one.
struct Setback {
  std::string worker_id;
  std::string rig;
  int64_t ended_ms = 0;
  Failure failure;

  // Whether this is a strike: a failure that counts towards the job's limit of attempts. A lack of
  // memory or of a module is not one, since it is the worker's fault.
  bool is_strike() const {
    return failure.kind != ErrorKind::kOutOfMemory && failure.kind != ErrorKind::kScriptNotHere;
  }
};

// A queued job that has had failed or lost attempts.
struct TroubledJob {
  Job job;
  std::vector<Setback> setbacks;  // Oldest first.
};

// A done or running attempt at an identical job, which is one with the same reuse key.
struct Twin {
  int64_t attempt_id = 0;
  bool done = false;
};

// The tokens in the spans of an experiment's jobs, and the time that the done ones took.
struct Workload {
  int64_t total_tokens = 0;
  int64_t done_tokens = 0;
  int64_t reused_tokens = 0;   // Those of `done_tokens` that took no time.
  int64_t pending_tokens = 0;  // Waiting, queued or running.
  int64_t worked_ms = 0;
};

// What a report needs of an experiment that its own extends or repeats.
struct Ancestor {
  Experiment experiment;    // Only its arms, its bars and `extends`.
  std::string fingerprint;  // Of its model's files. Empty if it was never prepared.
};

// All that the coordinator keeps on disk. A method that writes must be called inside Transact. One
// thread at a time, but for Backup.
class Store {
 public:
  // A job fails for good once this many of its attempts have failed or been lost. Running out of
  // memory or lacking a module does not count.
  static constexpr int kMaxStrikes = 3;

  // Creates or migrates the file. Refuses, untouched, one that is cut off, or from a newer version
  // or another program.
  // Throws kUnavailable if another coordinator has it open.
  Store(const std::filesystem::path& file, const Clock& clock);
  ~Store();

  // Once it returns, the changes survive a crash. If it throws, nothing has changed.
  void Transact(const std::function<void()>& changes);

  // Hands `write` a copy of what is committed, piece by piece (backup.cc).
  void Backup(const std::function<void(std::string_view)>& write);

  // Experiments (experiments.cc).

  // `texts` is by SHA-256. The prepare job is queued, and the others wait for it. Returns the id.
  int64_t AddExperiment(const Experiment& experiment, const SubmitOptions& options, bool remote,
                        const std::map<std::string, std::string>& texts,
                        const std::vector<JobKey>& jobs);

  // Replaces the definition, and the jobs that wait for the prepare job.
  void Redefine(int64_t id, const Experiment& experiment, const std::vector<JobKey>& jobs);

  // `reference` is an id, a name (its latest run) or empty (the latest). Only an id finds a dump.
  // The latest is never a search's round. Refuses an unknown one.
  int64_t FindExperiment(const std::string& reference);
  std::optional<int64_t> FindByKey(const std::string& idempotency_key);
  void RefuseIfDeleted(int64_t id);
  // It also finds a deleted experiment, as long as some stored one descends from it.
  std::optional<Ancestor> FindAncestor(int64_t id);

  std::vector<int64_t> ExperimentIds();
  std::vector<int64_t> UnfinishedDumps();
  // By id. The result is valid until the next call, which reads only those that have changed.
  const std::map<int64_t, OpenExperiment>& OpenExperiments();
  // These two refuse an experiment that was deleted since it was found.
  ExperimentSummary Summary(int64_t id);
  Experiment LoadExperiment(int64_t id);

  bool IsRemote(int64_t id);              // False if there is no such experiment.
  std::string EngineOf(int64_t id);       // Empty until it is prepared.
  std::string FingerprintOf(int64_t id);  // Empty until it is prepared.
  std::optional<Prepared> LoadPrepared(int64_t id);
  std::optional<std::string> LoadText(const std::string& sha256);
  Workload WorkloadOf(int64_t id, int64_t scored);

  // Jobs (queue.cc). Their order is by context, depth, span end, then as planned.

  // These three return a queued job with no failed or lost attempt, from the experiment of their
  // first argument. `skip_scripts` may be true only for an experiment that has scripts.
  std::optional<Job> FindQueued(const JobKey& job);  // The job must be an arm's.
  std::optional<Job> FirstQueuedOnSpan(const JobKey& span, const EndRange& ends, bool skip_scripts);
  std::optional<Job> FirstQueuedAfterSpan(const JobKey& span, bool skip_scripts);

  // Whether an experiment that has scripts has a queued job that runs some, or one that runs none.
  bool HasQueued(int64_t id, bool runs_scripts);
  std::set<int64_t> QueuedScriptJobs(int64_t id);

  bool IsRunningOnSpan(const JobKey& span, const EndRange& ends);
  std::vector<TroubledJob> TroubledJobs(int64_t id);
  std::set<int64_t> TroubledExperiments();

  // The experiment's jobs in those states, in order, with their attempts. Of the reasons to wait,
  // only those of waiting jobs are set.
  std::vector<JobStatus> Jobs(int64_t id, const std::vector<JobState>& states);

  void FailJob(const Job& job, const Failure& failure);
  void FailQueuedJobs(int64_t id, const Failure& failure);
  void FailQueuedScriptJobs(int64_t id, const Failure& failure);

  // Fails the queued jobs that need those arms. Returns how many.
  int64_t FailUnfittedJobs(int64_t id, const std::vector<FailedFit>& fits);

  // Each returns how many jobs it changed.
  int64_t Retry(int64_t id);
  int64_t Cancel(int64_t id, bool withdrawn);

  // Attempts (attempts.cc).

  RunningAttempt StartAttempt(const Job& queued, const WorkerIdentity& worker,
                              const std::optional<std::string>& reuse_key);

  // Stores a checked outcome, or the first result of a batch, and ends the attempt. A failure
  // queues the job again, unless it is bad input or the last strike. A done prepare job queues the
  // jobs that wait for it.
  void FinishAttempt(const RunningAttempt& attempt, const Outcome& outcome);

  // Ends an attempt whose lease has run out, which counts as a strike.
  void LoseAttempt(const RunningAttempt& attempt, const std::string& reason);

  std::vector<RunningAttempt> RunningAttempts();
  std::optional<RunningAttempt> RunningAttemptOf(const std::string& worker_id);

  // Why a report on an attempt that is not running is refused, or nothing if it is a repeat.
  std::optional<std::string> RefusalOfEnded(int64_t attempt_id, const std::string& worker_id);

  // Returns the latest done attempt with that reuse key, or else a running one, on a device whose
  // name contains `device`.
  std::optional<Twin> FindTwin(const std::string& reuse_key, const std::string& device);

  // Gives the job the twin's result, now or when it comes. If none comes, the job is queued again.
  void FollowTwin(const Job& job, const Twin& twin);

  void AddDrain(const std::string& worker_id);
  std::set<std::string> Drains();

  // Results (results.cc).

  std::vector<SpanRow> SpanRows(int64_t id);
  std::vector<ProbeRow> ProbeRows(int64_t id);
  std::optional<NoiseResult> Noise(int64_t id);
  std::vector<Job> DoneArmJobs(int64_t id);
  TokenFigures TokenFiguresOf(const Job& done);

  // The disk (disk.cc).

  // Deletes the experiments, which must have finished. Data that others share with them stays.
  void Delete(const std::set<int64_t>& ids);
  void ShrinkFiles();  // Returns deleted space to the disk. Call it outside Transact.
  int64_t FileBytes() const;
  DiskUse MeasureDiskUse();

 private:
  void InsertJobs(int64_t id, const Experiment& experiment, const std::vector<JobKey>& jobs);
  void InsertResult(const Job& job, const Outcome& outcome);
  SpanFigures FiguresOf(int64_t job_id);  // It computes any figure that was not stored.
  void CopyArmResult(int64_t attempt_id, const Job& to);
  void EndAttempt(const RunningAttempt& attempt, AttemptState state,
                  const std::optional<Failure>& failure = std::nullopt);
  void SetBack(const RunningAttempt& attempt, AttemptState state, Failure failure);
  std::vector<Setback> Setbacks(int64_t job_id);
  void NoteChange(int64_t id);

  const std::filesystem::path file_;
  std::unique_ptr<Database> db_;
  const Clock& clock_;
  std::optional<std::map<int64_t, OpenExperiment>> open_;  // Empty: it must all be read anew.
  std::mutex backup_mutex_;  // Guards the name of a backup's temporary file.
};

}  // namespace kvlab
