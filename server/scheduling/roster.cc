#include "server/scheduling/roster.h"

#include <algorithm>

namespace kvlab {
namespace {

double Seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

Candidate Roster::Greet(const WorkerIdentity& worker) {
  const std::lock_guard lock(mutex_);
  Member& member = Admit(worker);
  member.identity = worker;  // An entry restored from the database lacks some of the fields.
  return {worker, member.lacks, member.script_lacks};
}

void Roster::Grant(const RunningAttempt& attempt) {
  const std::lock_guard lock(mutex_);
  Member& member = Admit(attempt.worker);
  member.renewed_ms = member.seen_ms;
  member.lacks.erase(attempt.job.key.experiment_id);
  if (attempt.job.runs_scripts) member.script_lacks.erase(attempt.job.key.experiment_id);
  if (!member.hold) member.hold = Hold{attempt, member.seen_ms};
}

bool Roster::Renew(const std::string& worker_id, int64_t attempt_id, const Progress& progress) {
  const std::lock_guard lock(mutex_);
  // A worker that has lost its job may be hung, so its heartbeats must not mark it as online.
  Member* member = Holder(worker_id, attempt_id);
  if (member == nullptr) return false;
  member->renewed_ms = member->seen_ms = clock_.SteadyMs();
  Hold& hold = *member->hold;
  if (progress.steps != (hold.progress ? hold.progress->steps : 0))
    hold.advanced_ms = member->seen_ms;
  hold.progress = progress;
  member->NotePeaks(progress.peak_device_bytes, progress.peak_host_bytes);
  return true;
}

void Roster::NoteDelivery(const std::string& worker_id, int64_t attempt_id) {
  const std::lock_guard lock(mutex_);
  if (Member* member = Holder(worker_id, attempt_id)) {
    member->hold->advanced_ms = member->renewed_ms = member->seen_ms = clock_.SteadyMs();
  }
}

void Roster::Settle(const RunningAttempt& attempt, const std::optional<Failure>& failure,
                    const Usage& usage, int64_t jobs) {
  const std::lock_guard lock(mutex_);
  Member& member = Admit(attempt.worker);
  member.hold.reset();
  member.NotePeaks(usage.peak_device_bytes, usage.peak_host_bytes);
  if (!failure) {
    member.jobs_done += jobs;
  } else if (failure->kind == ErrorKind::kNotHere) {
    auto& lacks = attempt.job.runs_scripts ? member.script_lacks : member.lacks;
    lacks[attempt.job.key.experiment_id] = {member.seen_ms, *failure};
  }
}

void Roster::Revoke(const RunningAttempt& attempt) {
  const std::lock_guard lock(mutex_);
  if (Member* member = Holder(attempt.worker.id, attempt.id)) member->hold.reset();
}

void Roster::RevokeExperiment(int64_t id) {
  const std::lock_guard lock(mutex_);
  for (auto& [worker_id, member] : members_) {
    if (member.hold && member.hold->attempt.job.key.experiment_id == id) member.hold.reset();
  }
}

void Roster::ForgetLacks(int64_t id) {
  const std::lock_guard lock(mutex_);
  for (auto& [worker_id, member] : members_) {
    member.lacks.erase(id);
    member.script_lacks.erase(id);
  }
}

void Roster::Drain(const std::string& worker_id) {
  const std::lock_guard lock(mutex_);
  draining_.insert(worker_id);
}

bool Roster::IsDraining(const std::string& worker_id) const {
  const std::lock_guard lock(mutex_);
  return draining_.contains(worker_id);
}

std::vector<Overdue> Roster::FindOverdue(std::chrono::milliseconds lease,
                                         std::chrono::milliseconds stall) const {
  const std::lock_guard lock(mutex_);
  const int64_t now = clock_.SteadyMs();
  std::vector<Overdue> overdue;
  for (const auto& [id, member] : members_) {
    if (!member.hold) continue;
    const Hold& hold = *member.hold;
    if (now - member.renewed_ms >= lease.count()) {
      overdue.push_back(
          {hold.attempt, fmt::format("the worker sent no heartbeat for {:g} s", Seconds(lease))});
    } else if (now - hold.advanced_ms >= stall.count()) {
      overdue.push_back(
          {hold.attempt, fmt::format("the worker made no progress for {:g} s", Seconds(stall))});
    }
  }
  return overdue;
}

std::vector<Candidate> Roster::Candidates() const {
  const std::lock_guard lock(mutex_);
  std::vector<Candidate> candidates;
  for (const auto& [id, member] : members_) {
    if (IsOnline(member) && !draining_.contains(id))
      candidates.push_back({member.identity, member.lacks, member.script_lacks});
  }
  return candidates;
}

std::vector<Awaited> Roster::AwaitedWorkers() const {
  const std::lock_guard lock(mutex_);
  std::set<std::string> present;
  for (const auto& [id, member] : members_) {
    if (IsOnline(member)) present.insert(member.identity.name);
  }
  std::vector<Awaited> awaited;
  for (const auto& [id, member] : members_) {
    const int64_t left_ms = member.seen_ms + rig_wait_.count() - clock_.SteadyMs();
    if (left_ms > 0 && !present.contains(member.identity.name) && !draining_.contains(id)) {
      awaited.push_back({{member.identity, member.lacks, member.script_lacks}, left_ms});
    }
  }
  return awaited;
}

std::set<int64_t> Roster::LackingExperiments() const {
  const std::lock_guard lock(mutex_);
  std::set<int64_t> ids;
  for (const auto& [worker_id, member] : members_) {
    for (const auto& [id, lack] : member.lacks) ids.insert(id);
    for (const auto& [id, lack] : member.script_lacks) ids.insert(id);
  }
  return ids;
}

std::vector<WorkerStatus> Roster::Workers() const {
  const std::lock_guard lock(mutex_);
  std::vector<WorkerStatus> workers;
  for (const auto& [id, member] : members_) {
    WorkerStatus status{
        .worker = member.identity,
        .online = IsOnline(member),
        .silent_seconds = static_cast<double>(clock_.SteadyMs() - member.seen_ms) / 1000,
        .jobs_done = member.jobs_done,
        .draining = draining_.contains(id),
        .peak_device_bytes = member.peak_device_bytes,
        .peak_host_bytes = member.peak_host_bytes};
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

Roster::Member& Roster::Admit(const WorkerIdentity& worker) {
  if (!members_.contains(worker.id)) {
    // A restarted worker has a new id, so remove the offline entries that have the same name.
    std::erase_if(members_, [&](const auto& entry) {
      return entry.second.identity.name == worker.name && !IsOnline(entry.second);
    });
    members_[worker.id].identity = worker;
  }
  Member& member = members_[worker.id];
  member.seen_ms = clock_.SteadyMs();
  return member;
}

Roster::Member* Roster::Holder(const std::string& worker_id, int64_t attempt_id) {
  const auto found = members_.find(worker_id);
  if (found == members_.end()) return nullptr;
  Member& member = found->second;
  return member.hold && member.hold->attempt.id == attempt_id ? &member : nullptr;
}

bool Roster::IsOnline(const Member& member) const {
  return member.hold || clock_.SteadyMs() - member.seen_ms < kOnlineMs;
}

}  // namespace kvlab
