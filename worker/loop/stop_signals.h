#pragma once

#include <stop_token>
#include <thread>

namespace kvlab {

// Turns SIGTERM and SIGINT into a stop request. If this object has not been destroyed five seconds
// after the signal, it ends the process with exit code 0. Construct it before starting any other
// thread, so that all threads inherit its blocking of the two signals.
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
