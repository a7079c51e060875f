#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "engine/backend/backend.h"

namespace kvlab {

// What each kind of operation has cost.
class Profile {
 public:
  using Seconds = std::chrono::duration<double>;

  // A multiply-add is two `flops`. Operations that memory bounds give 0.
  void Add(const std::string& operation, Seconds time, double flops);

  // A table for people, the dearest operation first. What is left of `whole` went to the host.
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

// `backend`, with each operation timed. It waits for the device after each, so on a GPU uploads no
// longer overlap other work.
std::unique_ptr<Backend> WithProfile(std::unique_ptr<Backend> backend, Profile& profile);

}  // namespace kvlab
