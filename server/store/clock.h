#pragma once

#include <chrono>
#include <cstdint>

namespace kvlab {

// The coordinator's time, in milliseconds. Tests override it. Callable from any thread.
class Clock {
 public:
  virtual ~Clock() = default;

  // Since 1970, for the times that are stored and shown.
  virtual int64_t UnixMs() const { return Now<std::chrono::system_clock>(); }

  // For leases and idle time, which setting the date must not end.
  virtual int64_t SteadyMs() const { return Now<std::chrono::steady_clock>(); }

 private:
  template <typename Source>
  static int64_t Now() {
    return Source::now().time_since_epoch() / std::chrono::milliseconds(1);
  }
};

}  // namespace kvlab
