#pragma once

#include <chrono>
#include <cstdint>

namespace kvlab {

// The coordinator's source of time, which tests override. It is thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  // Returns milliseconds since 1970. Use it for times that are stored or shown.
  virtual int64_t UnixMs() const { return Now<std::chrono::system_clock>(); }

  // Returns monotonic milliseconds. Use it for timeouts, which a change of date must not affect.
  virtual int64_t SteadyMs() const { return Now<std::chrono::steady_clock>(); }

 private:
  template <typename Source>
  static int64_t Now() {
    return Source::now().time_since_epoch() / std::chrono::milliseconds(1);
  }
};

}  // namespace kvlab
