#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "engine/backend/backend.h"

namespace kvlab {

// Totals the calls, seconds and floating-point operations of each Backend method.
class Profile {
 public:
  using Seconds = std::chrono::duration<double>;

  // A multiply-add counts as two `flops`. Pass 0 for an operation that is limited by memory speed.
  void Add(const std::string& operation, Seconds time, double flops);

  // Lists the operations, slowest first. The time left over from `whole` is shown as "on the host".
  std::string Table(Seconds whole) const;

  void Clear() { costs_.clear(); }

 private:
  struct Cost {
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;
  };

  std::map<std::string, Cost> costs_;
};

// Wraps `backend` so that each operation's time is added to `profile`. The wrapper waits for the
// device after every operation, so on a GPU, uploads no longer overlap other work.
std::unique_ptr<Backend> WithProfile(std::unique_ptr<Backend> backend, Profile& profile);

}  // namespace kvlab
