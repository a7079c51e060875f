#include "worker/loop/heartbeat.h"

#include <algorithm>
#include <utility>

#include "common/wire/credentials.h"
#include "worker/loop/pause.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;

// These are the times between heartbeats while a job is reporting progress, and while it is not.
constexpr auto kBusyInterval = 500ms;
constexpr auto kQuietInterval = 2000ms;  // A cancelled job is noticed within this time.

}  // namespace

Heartbeat::Heartbeat(QueueClient& queue, const Lease& lease)
    : queue_(queue),
      attempt_id_(lease.attempt_id),
      lease_(lease.duration_ms),
      thread_([this](const std::stop_token& stop) { Beat(stop); }) {}

void Heartbeat::Publish(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  const int64_t steps = progress_.steps + 1;
  progress_ = progress;
  progress_.steps = steps;
  changed_ = true;
}

void Heartbeat::Beat(const std::stop_token& stop) {
  const auto interval = std::clamp(lease_ / 8, 1ms, kBusyInterval);
  const auto quiet = std::min(lease_ / 4, kQuietInterval);
  auto due = std::chrono::steady_clock::now();
  do {
    const auto now = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    if (!std::exchange(changed_, false) && now < due) continue;
    const Progress progress = progress_;
    lock.unlock();
    try {
      lost_ = !queue_.Heartbeat(attempt_id_, progress);
      due = now + quiet;
    } catch (const AccessDenied&) {
      lost_ = true;  // The worker's next call will fail too, and report the reason.
    } catch (const std::exception&) {
      due = now;  // Retry soon. If the coordinator restarts, this worker keeps its job.
    }
  } while (!lost_ && Pause(stop, interval));
}

}  // namespace kvlab
