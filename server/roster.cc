#include "server/roster.h"

#include <algorithm>

namespace kvlab {
namespace {

// A worker that waits for a job is greeted several times a second.
constexpr int64_t kOnlineMs = 2000;

}  // namespace

void Roster::Greet(const WorkerIdentity& worker) {
  if (!members_.contains(worker.id)) {
    // A restarted worker takes the place of the process before it.
    std::erase_if(members_, [&](const auto& entry) {
      return entry.second.identity.name == worker.name && !IsOnline(entry.second);
    });
  }
  Member& member = members_[worker.id];
  member.identity = worker;
  member.seen_ms = clock_.SteadyMs();
}

const Hold& Roster::Grant(const RunningAttempt& attempt) {
  Greet(attempt.worker);
  Member& member = members_.at(attempt.worker.id);
  member.span = SpanOf(attempt.job.key);
  return member.hold.emplace(Hold{attempt, clock_.SteadyMs()});
}

const Hold* Roster::HoldOf(const std::string& worker_id) const {
  const auto found = members_.find(worker_id);
  return found != members_.end() && found->second.hold ? &*found->second.hold : nullptr;
}

bool Roster::Renew(const std::string& worker_id, int64_t attempt_id, const Progress& progress) {
  const auto found = members_.find(worker_id);
  if (found == members_.end()) return false;
  Member& member = found->second;
  member.seen_ms = clock_.SteadyMs();
  if (!member.hold || member.hold->attempt.id != attempt_id) return false;
  member.hold->renewed_ms = member.seen_ms;
  member.hold->progress = progress;
  return true;
}

void Roster::Settle(const std::string& worker_id, bool done) {
  Member& member = members_.at(worker_id);
  member.hold.reset();
  member.seen_ms = clock_.SteadyMs();
  if (done) ++member.jobs_done;
}

void Roster::Revoke(const std::string& worker_id) { members_.at(worker_id).hold.reset(); }

std::vector<Hold> Roster::Holds() const {
  std::vector<Hold> holds;
  for (const auto& [id, member] : members_) {
    if (member.hold) holds.push_back(*member.hold);
  }
  return holds;
}

std::set<SpanId> Roster::SpansOfOthers(const std::string& worker_id) const {
  std::set<SpanId> spans;
  for (const auto& [id, member] : members_) {
    if (id != worker_id && member.span && IsOnline(member)) spans.insert(*member.span);
  }
  return spans;
}

std::vector<WorkerStatus> Roster::Workers() const {
  std::vector<WorkerStatus> workers;
  for (const auto& [id, member] : members_) {
    WorkerStatus status{
        .worker = member.identity,
        .online = IsOnline(member),
        .silent_seconds = static_cast<double>(clock_.SteadyMs() - member.seen_ms) / 1000,
        .jobs_done = member.jobs_done};
    if (member.hold) {
      status.job = member.hold->attempt.job.key;
      status.progress = member.hold->progress;
    }
    workers.push_back(std::move(status));
  }
  std::ranges::stable_sort(workers, {},
                           [](const WorkerStatus& status) { return status.worker.name; });
  return workers;
}

bool Roster::IsOnline(const Member& member) const {
  return member.hold || clock_.SteadyMs() - member.seen_ms < kOnlineMs;
}

}  // namespace kvlab
