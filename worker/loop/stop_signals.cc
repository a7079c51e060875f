#include "worker/loop/stop_signals.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>

#include "worker/loop/pause.h"

namespace kvlab {
namespace {

constexpr std::chrono::seconds kGrace{5};
constexpr timespec kPollInterval{.tv_nsec = 100'000'000};

sigset_t Signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

StopSignals::StopSignals() {
  const sigset_t signals = Signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  thread_ = std::jthread([this](const std::stop_token& done) { Watch(done); });
}

void StopSignals::Watch(const std::stop_token& done) {
  const sigset_t signals = Signals();
  while (sigtimedwait(&signals, nullptr, &kPollInterval) < 0) {
    if (done.stop_requested()) return;
  }
  spdlog::info("told to stop; leaving");
  // Request the stop from another thread, because its callbacks may block on the coordinator.
  const std::jthread request([this] { stop_.request_stop(); });
  if (!Pause(done, kGrace)) return;
  spdlog::warn("leaving without waiting for the current step");
  _exit(0);
}

}  // namespace kvlab
