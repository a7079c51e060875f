#pragma once

#include <stop_token>
#include <thread>

namespace kvlab {

// Turns SIGTERM and SIGINT into a stop request. If it still exists five seconds later, because a
// step is long or the coordinator is silent, it ends the process with code 0.
// Make it before any other thread, so that they all block the two signals.
class StopSignals {
 public:
  StopSignals();

  std::stop_token token() const { return stop_.get_token(); }

 private:
  void Watch(const std::stop_token& done);

  std::stop_source stop_;
  std::jthread thread_;
};

}  // namespace kvlab
