#pragma once

#include <functional>
#include <optional>
#include <string>

#include "client/connection/local_lab.h"
#include "common/wire/lab_client.h"

namespace kvlab {

// The coordinator that a command talks to. A local one is started, and restarted, as needed.
class Coordinator {
 public:
  // Connects to `address`, or to this machine's own coordinator if `address` is empty.
  explicit Coordinator(const std::string& address);

  LabClient& lab() { return lab_; }

  // Runs `calls`, which must be safe to repeat. If the coordinator becomes unavailable, this calls
  // `on_lost`, waits for the coordinator (until `give_up` at the latest), and runs `calls` again.
  void WithRetries(
      const std::function<void()>& calls, const std::function<void()>& on_lost = [] {},
      std::optional<std::chrono::steady_clock::time_point> give_up = {});

  // The remaining public methods do nothing unless the constructor's `address` was empty.
  void EnsureServer();  // Restarts the coordinator, which exits when it has been idle for a while.
  // Call this before queueing work. If environment variables that affect the running worker have
  // changed since it started, that worker finishes its current job and is then replaced by a new
  // one.
  void RenewWorker();
  void EnsureWorker();
  void ResumeUnfinishedWork();
  // Waits up to 5 s for a worker to take a job, and restarts the worker if it exits meanwhile.
  void HandToWorker(const std::string& id);

 private:
  bool Reach(std::chrono::seconds patience);

  std::optional<LocalLab> local_;
  LabClient lab_;
};

}  // namespace kvlab
