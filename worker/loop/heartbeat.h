#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "common/job/lease.h"
#include "common/wire/queue_client.h"

namespace kvlab {

// Renews one lease from a thread of its own for as long as it lives, so that a long step of the job
// cannot lose it. A coordinator that is away does not count as a lost lease.
class Heartbeat {
 public:
  Heartbeat(QueueClient& queue, const Lease& lease);

  // Counts a step. The progress goes out with the next beat, within half a second.
  void Publish(const Progress& progress);

  // Whether the coordinator has said that the attempt is no longer this worker's.
  bool lost() const { return lost_; }

 private:
  void Beat(const std::stop_token& stop);

  QueueClient& queue_;
  const int64_t attempt_id_;
  const std::chrono::milliseconds lease_;
  std::mutex mutex_;  // Guards the next two.
  Progress progress_{.stage = "starting"};
  bool changed_ = true;
  std::atomic<bool> lost_ = false;
  std::jthread thread_;  // It is declared last, so that it stops first.
};

}  // namespace kvlab
