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

  // Runs `calls`, which must be safe to repeat. If the coordinator goes away, it calls `on_lost`,
  // waits for the coordinator until `give_up` at the latest, and runs them again.
  void WithRetries(
      const std::function<void()>& calls, const std::function<void()>& on_lost = [] {},
      std::optional<std::chrono::steady_clock::time_point> give_up = {});

  // These five do nothing unless the coordinator is local.
  void EnsureServer();  // The local coordinator exits when it has been idle for a while.
  // Call this before queueing work. If the running worker was started with other environment
  // variables, it finishes its job and is replaced by one with this command's.
  void RenewWorker();
  void EnsureWorker();
  void ResumeUnfinishedWork();
  // Returns once a worker has a job. A worker that was just exiting is started again.
  void HandToWorker(const std::string& id);

 private:
  bool Reach(std::chrono::seconds patience);

  std::optional<LocalLab> local_;
  LabClient lab_;
};

}  // namespace kvlab
