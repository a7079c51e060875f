#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "engine/backend/backend.h"

namespace kvlab {

// The time and arithmetic that each kind of operation has taken.
class Profile {
 public:
  using Seconds = std::chrono::duration<double>;

  // A multiply-add counts as two `flops`. Memory-bound operations pass 0.
  void Add(const std::string& operation, Seconds time, double flops);

  // Lists the operations, the slowest first. The rest of the `whole` time is put down to the host.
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

// Wraps `backend` so that each operation is timed. It waits for the device after each, so on a GPU
// uploads no longer overlap other work.
std::unique_ptr<Backend> WithProfile(std::unique_ptr<Backend> backend, Profile& profile);

}  // namespace kvlab
