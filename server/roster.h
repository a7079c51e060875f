#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/clock.h"
#include "server/scheduler.h"
#include "server/store/store.h"

namespace kvlab {

// A running attempt and its lease.
struct Hold {
  RunningAttempt attempt;
  int64_t renewed_ms = 0;  // On the steady clock.
  std::optional<Progress> progress;
};

// The workers and the attempts that they hold. It lives in memory only, so a heartbeat costs no
// write, and a restart renews every lease. One thread at a time.
class Roster {
 public:
  explicit Roster(const Clock& clock) : clock_(clock) {}

  // Notes that the worker is alive and asking for a job.
  void Greet(const WorkerIdentity& worker);

  const Hold& Grant(const RunningAttempt& attempt);
  const Hold* HoldOf(const std::string& worker_id) const;

  // False if the worker does not hold that attempt.
  bool Renew(const std::string& worker_id, int64_t attempt_id, const Progress& progress);

  // The worker has reported on its attempt, and will ask for another job.
  void Settle(const std::string& worker_id, bool done);

  // The attempt has ended without the worker's word.
  void Revoke(const std::string& worker_id);

  std::vector<Hold> Holds() const;

  // The spans whose references the other online workers have, or are making.
  std::set<SpanId> SpansOfOthers(const std::string& worker_id) const;

  std::vector<WorkerStatus> Workers() const;  // By name.

 private:
  struct Member {
    WorkerIdentity identity;
    int64_t seen_ms = 0;
    int64_t jobs_done = 0;
    std::optional<Hold> hold;
    std::optional<SpanId> span;
  };

  bool IsOnline(const Member& member) const;

  const Clock& clock_;
  std::map<std::string, Member> members_;  // By worker id.
};

}  // namespace kvlab
