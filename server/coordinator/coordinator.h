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

// What proto/kvlab/v1/service.proto promises, without gRPC. Callable from any thread. `experiment`
// is an id, a name or empty. After Close, calls throw kUnavailable.
class Coordinator {
 public:
  enum class Listing { kAllJobs, kRunningAndFailedJobs };

  static constexpr std::chrono::seconds kDefaultStall{600};
  static constexpr std::chrono::seconds kDefaultRigWait{300};

  // Gives each attempt that was running a whole new lease. An attempt is lost after `lease` without
  // a heartbeat, or after `stall` without progress. A job that all present workers have declined
  // waits until the rigs that might run it have been silent for `rig_wait`.
  Coordinator(const std::filesystem::path& database, const Clock& clock,
              std::chrono::milliseconds lease, std::chrono::milliseconds stall = kDefaultStall,
              std::chrono::milliseconds rig_wait = kDefaultRigWait);

  // For clients (coordinator_clients.cc). `remote`: the submitter is not on this machine.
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
  // Hands `write` a consistent copy of the database, piece by piece, while the queue goes on.
  void Backup(const std::function<void(std::string_view)>& write);

  // For workers (coordinator_workers.cc). LeaseJob waits in real time, and gives up once
  // `abandoned` says so.
  Offer LeaseJob(const WorkerIdentity& worker, const std::optional<JobKey>& last_job,
                 std::chrono::milliseconds wait = {},
                 const std::function<bool()>& abandoned = nullptr);
  bool Heartbeat(const std::string& worker_id, int64_t attempt_id, const Progress& progress);

  // Returns why the outcome is refused, or nothing if it is stored.
  std::optional<std::string> FinishJob(const std::string& worker_id, int64_t attempt_id,
                                       const Outcome& outcome);

  // For dumps and tables (coordinator_data.cc). No `write` is called under the lock.
  // Submits a dump and relays it until it has finished. If `write` throws, it is cancelled.
  void Dump(const Experiment& experiment, const std::vector<std::string>& texts,
            const SubmitOptions& options, bool remote,
            const std::function<void(const DumpUpdate&)>& write);
  DumpReceipt SendDump(const std::string& worker_id, int64_t attempt_id, DumpPart part,
                       std::chrono::milliseconds wait);
  // To be called before serving: the readers of unfinished dumps went with the last coordinator.
  void CancelUnreadDumps();
  void GetTables(const std::string& experiment, const std::function<void(const Table&)>& write);

  // For per-token figures (coordinator_tokens.cc). No `write` is called under the lock.
  void GetTokens(const std::string& experiment, const std::vector<std::string>& arms,
                 bool with_text, const std::function<void(const SpanTokens&)>& write);

  // For the program, which calls these two several times a second.
  // Ends overdue leases, and fails the jobs that every remaining worker has declined.
  void ExpireLeases();
  // Closes if for that long no job has been queued or running and no client has called.
  bool CloseIfIdle(std::chrono::milliseconds idle);

  // Makes later calls throw kUnavailable, and wakes the calls that are waiting.
  void Close();

 private:
  // One look at the queue for a worker.
  struct Search {
    Offer offer;
    bool unfinished = false;  // It gave way to other calls, and should go on at once.
  };

  void RequireOpen() const;
  std::unique_lock<std::mutex> Enter();
  std::unique_lock<std::mutex> EnterAsClient();
  int64_t Find(const std::string& experiment);
  Change Stop(const std::string& experiment, bool withdrawn);

  // Runs `changes` under the lock, in a transaction that other calls may share, and returns once it
  // is on disk. They may be rolled back and run again, so any effect outside the store belongs in
  // `after_commit_`.
  void Write(const std::function<void()>& changes) { group_commit_.Run(changes); }
  void Transact(const std::function<void()>& changes);

  // These need the lock. FrozenOf's result is valid until its next call.
  const Frozen& FrozenOf(int64_t id) { return frozen_.Of(id); }
  EndRange PackEnds(const JobKey& job);
  JobInput InputOf(const JobKey& job);

  // These run inside Write.
  Search SearchFor(const Candidate& candidate, const std::optional<JobKey>& last_job);
  Offer Grant(const RunningAttempt& attempt, JobInput input);
  std::optional<std::string> Accept(const RunningAttempt& attempt, const Outcome& outcome);
  int64_t FinishOtherJobs(const RunningAttempt& attempt, const BatchResult& done);

  void AbandonDump(int64_t id);
  // Fails the jobs of arms whose script failed in `fit`, and returns how many. Call it inside
  // Write.
  int64_t FailUnfittedJobs(int64_t id);

  void FailDeclinedJobs();
  void WakeWorkers();

  const Clock& clock_;
  const std::chrono::milliseconds lease_;
  const std::chrono::milliseconds stall_;
  int64_t all_heard_ms_ = 0;      // By then, all the workers from before a restart have called.
  std::atomic<int64_t> busy_ms_;  // When it was last not idle. Both are on the steady clock.
  std::atomic<bool> closed_ = false;
  std::atomic<int> token_streams_ = 0;  // An open stream keeps it from counting as idle.
  Roster roster_;
  DumpRelay dumps_;
  GroupCommit group_commit_;

  std::mutex mutex_;  // "The lock" in the comments above. It guards the next five members.
  Store store_;
  Scheduler scheduler_;
  FrozenCache frozen_{store_};
  std::vector<int64_t> just_defined_;  // Experiments added or prepared in this transaction.
  std::vector<std::function<void()>> after_commit_;

  std::mutex wake_mutex_;
  std::condition_variable woken_;  // A job may have been queued, or a worker is to leave.
  std::atomic<int64_t> wakings_ = 0;
};

}  // namespace kvlab
