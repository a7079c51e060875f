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

// The samples that run together in one pass of the model, given as the `span_end` of the first and
// of the last. For samples with answers, `span_end` is the sample's number.
struct EndRange {
  int64_t first = 0;
  int64_t last = 0;
};

// An experiment that has queued jobs, as the scheduler sees it.
struct OpenExperiment {
  int64_t id = 0;
  SubmitOptions options;
  bool smoke = false;
  std::optional<std::string> engine;  // The code version (a hash) that its workers must have.
  int64_t running = 0;
  int64_t done = 0;
  bool has_scripts = false;
  bool remote = false;
};

// An attempt at a job that failed or timed out since the user last ran `kvctl retry`. Failures
// because the worker lacked the model or Python are not included.
struct Setback {
  std::string worker_id;
  std::string rig;
  int64_t ended_ms = 0;
  Failure failure;

  // Whether this is a strike: a failure that counts towards the job's limit of attempts. Lacking
  // memory or a Python module is not one, since another worker may have it.
  bool is_strike() const {
    return failure.kind != ErrorKind::kOutOfMemory && failure.kind != ErrorKind::kScriptNotHere;
  }
};

// A job that is queued again because earlier attempts at it failed or timed out.
struct TroubledJob {
  Job job;
  std::vector<Setback> setbacks;  // Oldest first.
};

// A finished or running attempt at an identical job, whose result can therefore be reused.
struct Twin {
  int64_t attempt_id = 0;
  bool done = false;
};

// The size of an experiment's jobs in tokens, and the time spent on the finished jobs.
struct Workload {
  int64_t total_tokens = 0;
  int64_t done_tokens = 0;
  int64_t reused_tokens = 0;   // The part of `done_tokens` whose results were reused.
  int64_t pending_tokens = 0;  // The tokens of jobs that are waiting, queued or running.
  int64_t worked_ms = 0;
};

// An earlier experiment that a later one extends or repeats.
struct Ancestor {
  Experiment experiment;    // Only `arms`, `bars` and `extends` are set.
  std::string fingerprint;  // The hash of its model's files, or empty if no job has finished.
};

// The coordinator's database. A method that changes it must be called inside Transact(). Only
// Backup() may be called while another thread is using the store.
class Store {
 public:
  // A job is not retried once this many of its attempts are strikes (see Setback::is_strike).
  static constexpr int kMaxStrikes = 3;

  // Creates or migrates the database. It throws, leaving the file unchanged, if the file is
  // truncated, is from a newer kvlab or another program, or is in use (kUnavailable).
  Store(const std::filesystem::path& file, const Clock& clock);
  ~Store();

  // Runs `changes` atomically. They are on disk if this returns, and are rolled back if it throws.
  void Transact(const std::function<void()>& changes);

  // Passes a snapshot of the database file to `write`, in pieces.
  void Backup(const std::function<void(std::string_view)>& write);

  // Returns the new experiment's id. `texts` maps SHA-256 hashes to contents. Only the prepare job,
  // which tokenizes and calibrates, is queued at first. The other jobs wait for it to finish.
  int64_t AddExperiment(const Experiment& experiment, const SubmitOptions& options, bool remote,
                        const std::map<std::string, std::string>& texts,
                        const std::vector<JobKey>& jobs);

  // Replaces the settings of experiment `id`, and replaces its waiting jobs with `jobs`.
  void Redefine(int64_t id, const Experiment& experiment, const std::vector<JobKey>& jobs);

  // Returns the id of the experiment that `reference` names, or throws. `reference` is an id or a
  // name. A name means the latest experiment with that name, preferring those that no search
  // queued. An empty `reference` means the latest experiment that no search queued. A `kvctl dump`
  // run can be found only by its id.
  int64_t FindExperiment(const std::string& reference);
  std::optional<int64_t> FindByKey(const std::string& idempotency_key);
  void RefuseIfDeleted(int64_t id);
  // This finds even a deleted experiment, as long as a stored one extends or repeats it.
  std::optional<Ancestor> FindAncestor(int64_t id);

  std::vector<int64_t> ExperimentIds();
  std::vector<int64_t> UnfinishedDumps();
  // Returns the experiments that have queued jobs, by id. The result is valid until the next call.
  const std::map<int64_t, OpenExperiment>& OpenExperiments();
  // These two throw if the experiment has been deleted.
  ExperimentSummary Summary(int64_t id);
  Experiment LoadExperiment(int64_t id);

  bool IsRemote(int64_t id);              // Whether it was submitted from another machine.
  std::string EngineOf(int64_t id);       // The hash of the workers' code, or empty if unknown.
  std::string FingerprintOf(int64_t id);  // The hash of the model's files, or empty if unknown.
  std::optional<Prepared> LoadPrepared(int64_t id);
  std::optional<std::string> LoadText(const std::string& sha256);
  Workload WorkloadOf(int64_t id, int64_t scored);

  // Jobs() and the FirstQueued methods order jobs by context length, recall depth, span end and id.

  // These three find a queued job that is not a TroubledJob, in the experiment that the JobKey
  // names. The first finds `job` itself. The second looks among the spans that end in `ends` and
  // have the context length and recall depth of `span`. The third looks among the spans after
  // `span`. `skip_scripts` ignores jobs that run Python. Set it only if the experiment has scripts.
  std::optional<Job> FindQueued(const JobKey& job);  // `job` must be a job that evaluates an arm.
  std::optional<Job> FirstQueuedOnSpan(const JobKey& span, const EndRange& ends, bool skip_scripts);
  std::optional<Job> FirstQueuedAfterSpan(const JobKey& span, bool skip_scripts);

  // Whether some queued job of experiment `id` has this value of `runs_scripts`. For an experiment
  // without scripts, it returns false for both values, because that column is then NULL.
  bool HasQueued(int64_t id, bool runs_scripts);
  std::set<int64_t> QueuedScriptJobs(int64_t id);

  bool IsRunningOnSpan(const JobKey& span, const EndRange& ends);
  std::vector<TroubledJob> TroubledJobs(int64_t id);
  std::set<int64_t> TroubledExperiments();

  // Returns the experiment's jobs that are in one of `states`, with their attempts. Only jobs in
  // the state kWaiting come with an explanation (`waiting_for`) of why they have not started.
  std::vector<JobStatus> Jobs(int64_t id, const std::vector<JobState>& states);

  void FailJob(const Job& job, const Failure& failure);
  void FailQueuedJobs(int64_t id, const Failure& failure);
  void FailQueuedScriptJobs(int64_t id, const Failure& failure);

  // Fails the queued jobs of the arms whose calibration failed, and returns how many there were.
  int64_t FailUnfittedJobs(int64_t id, const std::vector<FailedFit>& fits);

  // These two return how many jobs they changed.
  int64_t Retry(int64_t id);
  int64_t Cancel(int64_t id, bool withdrawn);

  RunningAttempt StartAttempt(const Job& queued, const WorkerIdentity& worker,
                              const std::optional<std::string>& reuse_key);

  // Ends the attempt and stores its validated outcome. If the outcome is a batch, only its first
  // result is stored. A failed job is queued again, unless its input was bad or kMaxStrikes of its
  // attempts are strikes (see Setback::is_strike). When the prepare job, which tokenizes and
  // calibrates, succeeds, the experiment's other jobs are queued.
  void FinishAttempt(const RunningAttempt& attempt, const Outcome& outcome);

  // Ends an attempt whose worker went silent or stalled. This counts towards kMaxStrikes.
  void LoseAttempt(const RunningAttempt& attempt, const std::string& reason);

  std::vector<RunningAttempt> RunningAttempts();
  std::optional<RunningAttempt> RunningAttemptOf(const std::string& worker_id);

  // Returns why a worker's result is rejected, given that its attempt is not running. Returns
  // nothing if the worker is only sending again a result that was already recorded.
  std::optional<std::string> RefusalOfEnded(int64_t attempt_id, const std::string& worker_id);

  // Finds an attempt at an identical job (one with the same `reuse_key`) on a device whose name
  // contains `device`. It prefers the latest finished attempt to a running one.
  std::optional<Twin> FindTwin(const std::string& reuse_key, const std::string& device);

  // Makes `job` reuse the result of `twin`, an attempt at an identical job. If `twin` is still
  // running, `job` waits for it, and is queued again if `twin` fails.
  void FollowTwin(const Job& job, const Twin& twin);

  void AddDrain(const std::string& worker_id);
  std::set<std::string> Drains();

  std::vector<SpanRow> SpanRows(int64_t id);
  std::vector<ProbeRow> ProbeRows(int64_t id);
  std::optional<NoiseResult> Noise(int64_t id);
  std::vector<Job> DoneArmJobs(int64_t id);
  TokenFigures TokenFiguresOf(const Job& done);

  // Deletes the experiments, which must have finished. Data that others share with them stays.
  void Delete(const std::set<int64_t>& ids);
  void ShrinkFiles();  // Shrinks the files after a deletion. Call it outside Transact().
  int64_t FileBytes() const;
  DiskUse MeasureDiskUse();

 private:
  void InsertJobs(int64_t id, const Experiment& experiment, const std::vector<JobKey>& jobs);
  void InsertResult(const Job& job, const Outcome& outcome);
  // Reads a job's statistics. If an older release did not store one of them, it is computed from
  // the job's per-token results.
  SpanFigures FiguresOf(int64_t job_id);
  void CopyArmResult(int64_t attempt_id, const Job& to);
  void EndAttempt(const RunningAttempt& attempt, AttemptState state,
                  const std::optional<Failure>& failure = std::nullopt);
  void SetBack(const RunningAttempt& attempt, AttemptState state, Failure failure);
  std::vector<Setback> Setbacks(int64_t job_id);
  void NoteChange(int64_t id);

  const std::filesystem::path file_;
  std::unique_ptr<Database> db_;
  const Clock& clock_;
  std::optional<std::map<int64_t, OpenExperiment>> open_;  // Caches OpenExperiments().
  std::mutex backup_mutex_;  // Stops two backups from using the temporary file at once.
};

}  // namespace kvlab
