#pragma once

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/report.h"
#include "server/clock.h"
#include "server/roster.h"
#include "server/store/store.h"

namespace kvlab {

// What proto/kvlab/v1/service.proto promises, without gRPC. Callable from any thread. `experiment`
// is an id, a name or empty. After Close, calls throw kUnavailable.
class Coordinator {
 public:
  enum class Listing { kAllJobs, kRunningAndFailedJobs };

  static constexpr std::chrono::seconds kDefaultStall{600};

  // Gives each attempt that was running a whole new lease. An attempt is lost after `lease` without
  // a heartbeat, or after `stall` without progress.
  Coordinator(const std::filesystem::path& database, const Clock& clock,
              std::chrono::milliseconds lease, std::chrono::milliseconds stall = kDefaultStall);

  // For clients. `remote`: the submitter is not on this machine.
  ExperimentSummary Submit(const Experiment& experiment, const std::vector<std::string>& texts,
                           const SubmitOptions& options = {}, bool remote = false);
  std::vector<ExperimentSummary> ListExperiments();
  StoredExperiment GetExperiment(const std::string& experiment);
  ExperimentStatus GetStatus(const std::string& experiment, Listing listing = Listing::kAllJobs);
  Report GetReport(const std::string& experiment);
  Change Retry(const std::string& experiment);
  Change Cancel(const std::string& experiment);
  std::vector<WorkerStatus> ListWorkers();
  std::vector<WorkerStatus> Drain(const std::string& rig);
  // Hands `write` a consistent copy of the database, piece by piece, while the queue goes on.
  void Backup(const std::function<void(std::string_view)>& write);

  // For workers. LeaseJob waits in real time, and gives up once `abandoned` says so.
  Offer LeaseJob(const WorkerIdentity& worker, const std::optional<JobKey>& last_job,
                 std::chrono::milliseconds wait = {},
                 const std::function<bool()>& abandoned = nullptr);
  bool Heartbeat(const std::string& worker_id, int64_t attempt_id, const Progress& progress);

  // Returns why the outcome is refused, or nothing if it is stored.
  std::optional<std::string> FinishJob(const std::string& worker_id, int64_t attempt_id,
                                       const Outcome& outcome);

  // For the program, which calls these two several times a second.
  void ExpireLeases();
  // Closes if for that long no job has been queued or running and no client has called.
  bool CloseIfIdle(std::chrono::milliseconds idle);

  // Ends every wait.
  void Close();

 private:
  // What never changes once it is set.
  struct Frozen {
    Experiment experiment;
    std::optional<Prepared> prepared;
  };

  std::unique_lock<std::mutex> Enter();
  std::unique_lock<std::mutex> EnterAsClient();

  // These need the lock. FrozenOf's result is valid until its next call.
  const Frozen& FrozenOf(int64_t id);
  Lease LeaseFor(const RunningAttempt& attempt);
  std::optional<std::string> RefusalOfEnded(const std::string& worker_id, int64_t attempt_id);

  const Clock& clock_;
  const std::chrono::milliseconds lease_;

  std::mutex mutex_;                // Guards all that follows.
  std::condition_variable queued_;  // A job may have been queued, or the coordinator closed.
  Store store_;
  Roster roster_;
  std::map<int64_t, Frozen> frozen_;  // A cache, by experiment.
  int64_t busy_ms_;                   // When it was last not idle, on the steady clock.
  bool closed_ = false;
};

}  // namespace kvlab
