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
  // With an empty `address` it is the local one.
  explicit Coordinator(const std::string& address);

  LabClient& lab() { return lab_; }

  // Runs `calls`, which must be safe to repeat, again whenever the coordinator went away and came
  // back. `on_lost` is called at the start of each such wait, which ends at `give_up` at the
  // latest.
  void RideOut(
      const std::function<void()>& calls, const std::function<void()>& on_lost = [] {},
      std::optional<std::chrono::steady_clock::time_point> give_up = {});

  // These five do nothing unless the coordinator is local.
  void EnsureServer();  // It may have left for idleness.
  // Call it before queueing work. A worker that was started with other settings in its environment
  // finishes its job, and is then replaced by one with this command's.
  void RenewWorker();
  void EnsureWorker();
  void ResumeUnfinishedWork();
  // Returns once a worker has a job. One that was leaving as the experiment came is replaced.
  void HandToWorker(const std::string& id);

 private:
  bool Reach(std::chrono::seconds patience);

  std::optional<LocalLab> local_;
  LabClient lab_;
};

}  // namespace kvlab
