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
  int64_t said_ms = 0;  // When the report came, on the steady clock.
  Failure failure;
};

// A worker that can be given jobs: it is online, and has not been told to exit.
struct Candidate {
  WorkerIdentity identity;
  // The worker's reports of missing things, by experiment id. Reports from jobs that run scripts
  // are kept apart, since a worker that lacks only Python can still run the other jobs.
  std::map<int64_t, Lack> lacks;
  std::map<int64_t, Lack> script_lacks;
};

// A worker on a machine that has stopped responding. Jobs wait `left_ms` longer for it to return.
struct Awaited {
  Candidate worker;
  int64_t left_ms = 0;
};

struct Overdue {
  RunningAttempt attempt;
  std::string reason;
};

// Tracks the workers and the jobs that they hold. It is kept only in memory, so that a heartbeat
// never waits for the disk. Update it only after the database has committed. It is thread-safe.
class Roster {
 public:
  // An idle worker counts as offline if it has not asked for a job for this long.
  static constexpr int64_t kOnlineMs = 2000;

  // A job that no online worker can run waits for a machine that can run it but has stopped
  // responding, in case it is only rebooting. The wait ends `rig_wait` after that machine was last
  // seen.
  Roster(const Clock& clock, std::chrono::milliseconds rig_wait)
      : clock_(clock), rig_wait_(rig_wait) {}

  // Notes that the worker is alive and asking for a job.
  Candidate Greet(const WorkerIdentity& worker);

  // Records that a worker has been given a job, and restarts its heartbeat timeout.
  void Grant(const RunningAttempt& attempt);

  // Records a heartbeat and its progress. Returns false if the worker no longer holds the attempt.
  bool Renew(const std::string& worker_id, int64_t attempt_id, const Progress& progress);

  // Records that the worker is sending its result, so that its job is not taken back meanwhile.
  void NoteDelivery(const std::string& worker_id, int64_t attempt_id);

  // Records that the attempt has ended. Unless it failed, the worker is credited with `jobs` jobs.
  void Settle(const RunningAttempt& attempt, const std::optional<Failure>& failure,
              const Usage& usage, int64_t jobs);

  // These take jobs away from their workers, after a timeout or a cancellation.
  void Revoke(const RunningAttempt& attempt);
  void RevokeExperiment(int64_t id);

  void ForgetLacks(int64_t id);

  void Drain(const std::string& worker_id);
  bool IsDraining(const std::string& worker_id) const;

  // Returns the attempts that have had no heartbeat for `lease`, or no progress for `stall`.
  std::vector<Overdue> FindOverdue(std::chrono::milliseconds lease,
                                   std::chrono::milliseconds stall) const;

  std::vector<Candidate> Candidates() const;
  std::vector<Awaited> AwaitedWorkers() const;
  // Returns the ids of the experiments whose jobs need something, such as the model, that a worker
  // has reported missing.
  std::set<int64_t> LackingExperiments() const;
  std::vector<WorkerStatus> Workers() const;  // The list is sorted by name.

 private:
  // The job that a worker holds. `advanced_ms` is when it last made progress, on the steady clock.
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

  // Call these three with `mutex_` held.
  Member& Admit(const WorkerIdentity& worker);
  Member* Holder(const std::string& worker_id, int64_t attempt_id);
  bool IsOnline(const Member& member) const;

  const Clock& clock_;
  const std::chrono::milliseconds rig_wait_;
  mutable std::mutex mutex_;
  std::map<std::string, Member> members_;  // The key is the worker's id.
  std::set<std::string> draining_;         // The ids of workers told to exit after their jobs.
};

}  // namespace kvlab
