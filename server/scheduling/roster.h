#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/store/clock.h"
#include "server/store/store.h"

namespace kvlab {

// A worker's report that it lacks something that a job needs, such as the model.
struct Lack {
  int64_t said_ms = 0;  // On the steady clock.
  Failure failure;
};

// A worker that is online and is not leaving.
struct Candidate {
  WorkerIdentity identity;
  // What the worker has reported missing, by experiment id. Reports from jobs with scripts are kept
  // apart, since those may have lacked only Python.
  std::map<int64_t, Lack> lacks;
  std::map<int64_t, Lack> script_lacks;
};

// A worker whose rig has fallen silent, and how much longer jobs wait for it.
struct Awaited {
  Candidate worker;
  int64_t left_ms = 0;
};

struct Overdue {
  RunningAttempt attempt;
  std::string reason;
};

// The workers and their leases. It lives in memory only, so a heartbeat costs no write and waits
// for none, and a restart renews every lease. It is told only what is committed. Callable from any
// thread.
class Roster {
 public:
  // A worker counts as online for this long after a Greet(). An idle one is greeted more often.
  static constexpr int64_t kOnlineMs = 2000;

  // Jobs wait `rig_wait` for a rig that falls silent, in case it is only rebooting.
  Roster(const Clock& clock, std::chrono::milliseconds rig_wait)
      : clock_(clock), rig_wait_(rig_wait) {}

  // Notes that the worker is alive and asking for a job.
  Candidate Greet(const WorkerIdentity& worker);

  // Starts the attempt's lease, or renews it.
  void Grant(const RunningAttempt& attempt);

  // Renews the lease and records the progress. Returns false if the worker does not hold the
  // attempt.
  bool Renew(const std::string& worker_id, int64_t attempt_id, const Progress& progress);

  // The worker is delivering its outcome, which counts as progress.
  void NoteDelivery(const std::string& worker_id, int64_t attempt_id);

  // The worker has reported on its attempt. Unless that failed, it finished `jobs` jobs.
  void Settle(const RunningAttempt& attempt, const std::optional<Failure>& failure,
              const Usage& usage, int64_t jobs);

  // These end leases that expired or were cancelled.
  void Revoke(const RunningAttempt& attempt);
  void RevokeExperiment(int64_t id);

  void ForgetLacks(int64_t id);

  void Drain(const std::string& worker_id);
  bool IsDraining(const std::string& worker_id) const;

  // The attempts with no heartbeat for `lease`, or no progress for `stall`.
  std::vector<Overdue> FindOverdue(std::chrono::milliseconds lease,
                                   std::chrono::milliseconds stall) const;

  std::vector<Candidate> Candidates() const;
  std::vector<Awaited> AwaitedWorkers() const;
  // Returns the experiments for which some worker has reported that it lacks something.
  std::set<int64_t> LackingExperiments() const;
  std::vector<WorkerStatus> Workers() const;  // By name.

 private:
  // Times are on the steady clock.
  struct Hold {
    RunningAttempt attempt;
    int64_t advanced_ms = 0;
    std::optional<Progress> progress;
  };

  struct Member : Candidate {
    int64_t seen_ms = 0;
    int64_t renewed_ms = 0;
    int64_t jobs_done = 0;
    int64_t peak_device_bytes = 0;
    int64_t peak_host_bytes = 0;
    std::optional<Hold> hold;

    void NotePeaks(int64_t device_bytes, int64_t host_bytes) {
      peak_device_bytes = std::max(peak_device_bytes, device_bytes);
      peak_host_bytes = std::max(peak_host_bytes, host_bytes);
    }
  };

  // These need the lock.
  Member& Admit(const WorkerIdentity& worker);
  Member* Holder(const std::string& worker_id, int64_t attempt_id);
  bool IsOnline(const Member& member) const;

  const Clock& clock_;
  const std::chrono::milliseconds rig_wait_;
  mutable std::mutex mutex_;
  std::map<std::string, Member> members_;  // By worker id.
  std::set<std::string> draining_;         // The ids of the workers that are to leave.
};

}  // namespace kvlab
