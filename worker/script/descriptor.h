#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "common/error.h"

namespace kvlab {

// Returns a system call's result, unless it failed.
inline int Checked(int result) {
  if (result < 0) {
    Fail(ErrorKind::kUnavailable, "cannot set up a script's process: {}", std::strerror(errno));
  }
  return result;
}

// Owns a file descriptor. Its number is above those that a child is given, so that handing over
// one cannot overwrite another.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int opened) : number_(fcntl(Checked(opened), F_DUPFD_CLOEXEC, 10)) {
    close(opened);
    Checked(number_);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_ = -1;
};

}  // namespace kvlab
