#include "client/connection/coordinator.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "common/base/files.h"
#include "common/wire/address.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kLocalPatience = 60s;
constexpr std::chrono::seconds kRemotePatience = 3s;
constexpr std::chrono::seconds kRestartPatience = 600s;
constexpr std::chrono::seconds kHandOverPatience = 5s;

std::optional<LocalLab> LocalLabUnless(const std::string& address) {
  if (!address.empty()) return std::nullopt;
  return MakeLocalLab(StateFolder(), std::filesystem::read_symlink("/proc/self/exe").parent_path());
}

// Tells the worker on the machine `rig` to drain, that is, to exit after its current job. Returns
// false if no worker was told, as when it is still starting. An idle worker that was already
// draining does not count, since it may have exited without the coordinator knowing.
bool TryToDrain(LabClient& lab, const std::string& rig) {
  std::set<std::string> drained_before;
  for (const WorkerStatus& status : lab.ListWorkers()) {
    if (status.draining) drained_before.insert(status.worker.id);
  }
  try {
    return std::ranges::any_of(lab.Drain(rig), [&](const WorkerStatus& status) {
      return status.job || !drained_before.contains(status.worker.id);
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    return false;
  }
}

}  // namespace

Coordinator::Coordinator(const std::string& address)
    : local_(LocalLabUnless(address)), lab_(local_ ? local_->address : address) {
  // Wait for a remote coordinator, but ignore a timeout here. The first request that is sent
  // through lab() will then fail and say why.
  if (!local_) Reach(kRemotePatience);
  EnsureServer();
}

void Coordinator::EnsureServer() {
  if (!local_ || Reach(kLocalPatience)) return;
  Fail(ErrorKind::kUnavailable, "the local coordinator does not answer at {}; its log is {}",
       local_->address, local_->server.log().string());
}

bool Coordinator::Reach(std::chrono::seconds patience) {
  for (const auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
    if (local_) local_->server.EnsureRunning();
    if (lab_.WaitUntilReady(local_ ? 500ms : 3000ms)) return true;
    std::this_thread::sleep_for(10ms);
  }
  return false;
}

void Coordinator::WithRetries(const std::function<void()>& calls,
                              const std::function<void()>& on_lost,
                              std::optional<Clock::time_point> give_up) {
  for (auto deadline = Clock::now() + kRestartPatience;;) {
    const auto began = Clock::now();
    try {
      return calls();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnavailable) throw;
      // Calls that ran this long probably made progress, so the time allowed for retries restarts.
      if (Clock::now() - began > 5s) deadline = Clock::now() + kRestartPatience;
      on_lost();
      std::this_thread::sleep_for(200ms);
      const auto left = std::min(deadline, give_up.value_or(deadline)) - Clock::now();
      if (left <= 0s || !Reach(std::chrono::ceil<std::chrono::seconds>(left))) throw;
    }
  }
}

void Coordinator::RenewWorker() {
  if (!local_) return;
  Daemon& worker = local_->worker;
  const auto deadline = Clock::now() + kLocalPatience;
  while (worker.IsStale()) {
    if (TryToDrain(lab_, HostName()) || Clock::now() > deadline) return worker.StartSuccessor();
    std::this_thread::sleep_for(50ms);
  }
}

void Coordinator::EnsureWorker() {
  if (local_) local_->worker.EnsureRunning();
}

void Coordinator::ResumeUnfinishedWork() {
  if (local_ && !std::ranges::all_of(lab_.ListExperiments(), &ExperimentSummary::finished)) {
    EnsureWorker();
  }
}

void Coordinator::HandToWorker(const std::string& id) {
  if (!local_) return;
  for (const auto deadline = Clock::now() + kHandOverPatience; Clock::now() < deadline;) {
    if (lab_.GetExperiment(id).summary.finished()) return;
    EnsureWorker();
    for (const WorkerStatus& worker : lab_.ListWorkers()) {
      if (worker.job) return;
    }
    std::this_thread::sleep_for(50ms);
  }
}

}  // namespace kvlab
