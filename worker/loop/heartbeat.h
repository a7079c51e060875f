#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "common/job/lease.h"
#include "common/wire/queue_client.h"

namespace kvlab {

// A worker's claim on a job, its lease, expires unless it is renewed. This object renews it from a
// background thread for as long as it lives, and keeps trying if the coordinator is unreachable.
class Heartbeat {
 public:
  Heartbeat(QueueClient& queue, const Lease& lease);

  // Sends `progress` within half a second. Each call also shows that the job has not stalled.
  void Publish(const Progress& progress);

  // Whether the coordinator has taken the job away from this worker.
  bool lost() const { return lost_; }

 private:
  void Beat(const std::stop_token& stop);

  QueueClient& queue_;
  const int64_t attempt_id_;
  const std::chrono::milliseconds lease_;
  std::mutex mutex_;  // Guards `progress_` and `changed_`.
  Progress progress_{.stage = "starting"};
  bool changed_ = true;
  std::atomic<bool> lost_ = false;
  std::jthread thread_;  // It is declared last so that it stops before the members are destroyed.
};

}  // namespace kvlab
