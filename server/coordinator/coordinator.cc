#include "server/coordinator/coordinator.h"

#include <utility>

namespace kvlab {
namespace {

constexpr int kFirstPausesPerLease = 10;

}  // namespace

Coordinator::Coordinator(const std::filesystem::path& database, const Clock& clock,
                         std::chrono::milliseconds lease, std::chrono::milliseconds stall,
                         std::chrono::milliseconds rig_wait)
    : clock_(clock),
      lease_(lease),
      stall_(stall),
      busy_ms_(clock.SteadyMs()),
      roster_(clock, rig_wait),
      group_commit_(std::bind_front(&Coordinator::Transact, this)),
      store_(database, clock),
      scheduler_(store_, roster_, clock, lease / kFirstPausesPerLease,
                 std::bind_front(&Coordinator::PackEnds, this)) {
  const std::vector<RunningAttempt> running = store_.RunningAttempts();
  for (const RunningAttempt& attempt : running) roster_.Grant(attempt);
  for (const std::string& worker_id : store_.Drains()) roster_.Drain(worker_id);
  if (!running.empty() || !store_.OpenExperiments().empty()) {
    all_heard_ms_ = clock.SteadyMs() + Roster::kOnlineMs;
  }
}

bool Coordinator::CloseIfIdle(std::chrono::milliseconds idle) {
  const auto lock = Enter();
  if (token_streams_ > 0 || !store_.RunningAttempts().empty() ||
      !store_.OpenExperiments().empty()) {
    busy_ms_ = clock_.SteadyMs();
  } else if (clock_.SteadyMs() - busy_ms_ >= idle.count()) {
    Close();
  }
  return closed_;
}

void Coordinator::Close() {
  closed_ = true;
  WakeWorkers();
}

void Coordinator::RequireOpen() const {
  if (closed_) Fail(ErrorKind::kUnavailable, "it is shutting down");
}

std::unique_lock<std::mutex> Coordinator::Enter() {
  std::unique_lock lock(mutex_);
  RequireOpen();
  return lock;
}

std::unique_lock<std::mutex> Coordinator::EnterAsClient() {
  auto lock = Enter();
  busy_ms_ = clock_.SteadyMs();
  return lock;
}

void Coordinator::Transact(const std::function<void()>& changes) {
  const auto lock = Enter();
  try {
    store_.Transact(changes);
  } catch (...) {
    after_commit_.clear();
    for (const int64_t id : std::exchange(just_defined_, {})) frozen_.Forget(id);
    throw;
  }
  just_defined_.clear();
  for (const auto& action : std::exchange(after_commit_, {})) action();
}

void Coordinator::WakeWorkers() {
  const std::lock_guard lock(wake_mutex_);
  ++wakings_;
  woken_.notify_all();
}

}  // namespace kvlab
