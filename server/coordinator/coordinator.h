#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/results/report.h"
#include "common/results/tokens.h"
#include "server/coordinator/dump_relay.h"
#include "server/coordinator/frozen_cache.h"
#include "server/coordinator/group_commit.h"
#include "server/scheduling/roster.h"
#include "server/scheduling/scheduler.h"
#include "server/store/clock.h"
#include "server/store/store.h"

namespace kvlab {

// Implements the services in proto/kvlab/v1/service.proto, apart from gRPC itself. It is
// thread-safe. A string `experiment` is an id or a name. If it is empty, it means the latest
// experiment that is neither a dump nor part of a search.
class Coordinator {
 public:
  enum class Listing { kAllJobs, kRunningAndFailedJobs };

  static constexpr std::chrono::seconds kDefaultStall{600};
  static constexpr std::chrono::seconds kDefaultRigWait{300};

  // A worker loses its job after `lease` without a heartbeat, or after `stall` without progress.
  // For jobs that were running when the previous coordinator stopped, both timers start afresh. If
  // no online worker can run a job, the job waits up to `rig_wait` for the return of a disconnected
  // machine that could run it.
  Coordinator(const std::filesystem::path& database, const Clock& clock,
              std::chrono::milliseconds lease, std::chrono::milliseconds stall = kDefaultStall,
              std::chrono::milliseconds rig_wait = kDefaultRigWait);

  // Clients call the methods in this group. `remote` means that the client is on another machine.
  ExperimentSummary Submit(const Experiment& experiment, const std::vector<std::string>& texts,
                           const SubmitOptions& options = {}, bool remote = false);
  std::vector<ExperimentSummary> ListExperiments();
  StoredExperiment GetExperiment(const std::string& experiment);
  ExperimentStatus GetStatus(const std::string& experiment, Listing listing = Listing::kAllJobs);
  std::vector<std::string> GetTexts(const std::string& experiment);
  Report GetReport(const std::string& experiment);
  Change Retry(const std::string& experiment);
  Change Cancel(const std::string& experiment) { return Stop(experiment, /*withdrawn=*/false); }
  Change Withdraw(const std::string& experiment) { return Stop(experiment, /*withdrawn=*/true); }
  Deletion Delete(const std::set<int64_t>& ids, bool rounds = false);
  DiskUse GetDiskUse();
  std::vector<WorkerStatus> ListWorkers();
  std::vector<WorkerStatus> Drain(const std::string& rig);
  // Passes a snapshot of the database to `write` in pieces, without pausing the job queue.
  void Backup(const std::function<void(std::string_view)>& write);

  // Gives the worker a job, blocking for up to `wait` until there is one. It returns early, with no
  // job, if the callback `abandoned` returns true.
  Offer LeaseJob(const WorkerIdentity& worker, const std::optional<JobKey>& last_job,
                 std::chrono::milliseconds wait = {},
                 const std::function<bool()>& abandoned = nullptr);
  bool Heartbeat(const std::string& worker_id, int64_t attempt_id, const Progress& progress);

  // Stores a job's result or failure. If it is rejected, this returns the reason.
  std::optional<std::string> FinishJob(const std::string& worker_id, int64_t attempt_id,
                                       const Outcome& outcome);

  // Runs the job for `kvctl dump`, the command that saves keys and values, and passes the job's
  // progress and files to `write`. If `write` throws, the job is cancelled. No method of this class
  // holds `mutex_` while it calls a `write` callback.
  void Dump(const Experiment& experiment, const std::vector<std::string>& texts,
            const SubmitOptions& options, bool remote,
            const std::function<void(const DumpUpdate&)>& write);
  DumpReceipt SendDump(const std::string& worker_id, int64_t attempt_id, DumpPart part,
                       std::chrono::milliseconds wait);
  // Cancels each `kvctl dump` whose client was lost in a restart. Call it before serving.
  void CancelUnreadDumps();
  void GetTables(const std::string& experiment, const std::function<void(const Table&)>& write);

  void GetTokens(const std::string& experiment, const std::vector<std::string>& arms,
                 bool with_text, const std::function<void(const SpanTokens&)>& write);

  // Takes jobs back from silent or stalled workers, and fails the jobs that no worker can run. The
  // server's main loop calls this several times a second.
  void ExpireLeases();
  // If the coordinator has had no jobs and no calls from clients for at least the duration `idle`,
  // this calls Close(). Returns whether the coordinator is closed.
  bool CloseIfIdle(std::chrono::milliseconds idle);

  // Makes later calls throw kUnavailable, and wakes the calls that are waiting.
  void Close();

 private:
  struct Search {
    Offer offer;
    bool unfinished = false;  // SearchFor() stopped to let other calls run. Call it again.
  };

  void RequireOpen() const;
  std::unique_lock<std::mutex> Enter();
  std::unique_lock<std::mutex> EnterAsClient();
  int64_t Find(const std::string& experiment);
  Change Stop(const std::string& experiment, bool withdrawn);

  // Runs `changes` under `mutex_`, in a transaction that other calls may share, and returns once
  // that is on disk. `changes` may be rolled back and run again, so it must put any effect outside
  // the database in `after_commit_`.
  void Write(const std::function<void()>& changes) { group_commit_.Run(changes); }
  void Transact(const std::function<void()>& changes);

  // Call these three with `mutex_` held. FrozenOf's result is valid until it is called again.
  const Frozen& FrozenOf(int64_t id) { return frozen_.Of(id); }
  EndRange PackEnds(const JobKey& job);
  JobInput InputOf(const JobKey& job);

  // Call these four only from a function that was passed to Write().
  Search SearchFor(const Candidate& candidate, const std::optional<JobKey>& last_job);
  Offer Grant(const RunningAttempt& attempt, JobInput input);
  std::optional<std::string> Accept(const RunningAttempt& attempt, const Outcome& outcome);
  int64_t FinishOtherJobs(const RunningAttempt& attempt, const BatchResult& done);

  void AbandonDump(int64_t id);
  // Fails the jobs of each arm whose Python script failed during calibration, and returns how many
  // jobs that was. Call it only from a function that was passed to Write().
  int64_t FailUnfittedJobs(int64_t id);

  void FailDeclinedJobs();
  void WakeWorkers();

  const Clock& clock_;
  const std::chrono::milliseconds lease_;
  const std::chrono::milliseconds stall_;
  // After a restart, no job is failed for lack of a suitable worker until this time on the steady
  // clock, so that the workers can reconnect first.
  int64_t all_heard_ms_ = 0;
  std::atomic<int64_t> busy_ms_;  // When the coordinator was last busy, on the steady clock.
  std::atomic<bool> closed_ = false;
  std::atomic<int> token_streams_ = 0;  // Counts the GetTokens() calls in progress.
  Roster roster_;
  DumpRelay dumps_;
  GroupCommit group_commit_;

  std::mutex mutex_;  // Guards the next five members.
  Store store_;
  Scheduler scheduler_;
  FrozenCache frozen_{store_};
  // The experiments that the current transaction has added or prepared. A rollback must drop them
  // from `frozen_`.
  std::vector<int64_t> just_defined_;
  std::vector<std::function<void()>> after_commit_;

  std::mutex wake_mutex_;
  std::condition_variable woken_;  // Wakes LeaseJob() calls that are waiting for a job.
  std::atomic<int64_t> wakings_ = 0;
};

}  // namespace kvlab
