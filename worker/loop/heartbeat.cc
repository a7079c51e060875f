#include "worker/loop/heartbeat.h"

#include <algorithm>
#include <utility>

#include "common/wire/credentials.h"
#include "worker/loop/pause.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;

constexpr auto kBusyInterval = 500ms;    // While progress changes.
constexpr auto kQuietInterval = 2000ms;  // Otherwise; this bounds how late a cancel is noticed.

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
      due = now;  // A coordinator that comes back renews the lease, so the job goes on.
    }
  } while (!lost_ && Pause(stop, interval));
}

}  // namespace kvlab
