#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "common/base/error.h"

namespace kvlab {

// Limits how many calls run at once. It is a counting semaphore that throws instead of waiting.
class Seats {
 public:
  class Seat {
   public:
    // Takes a seat for the lifetime of this object, or throws at once if all are taken.
    explicit Seat(Seats& seats) : seats_(seats) {
      if (++seats_.taken_ <= seats_.count_) return;
      --seats_.taken_;
      Fail(seats_.refusal_, "the coordinator is at its limit of {} {}", seats_.count_,
           seats_.what_);
    }
    ~Seat() { --seats_.taken_; }

    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;

   private:
    Seats& seats_;
  };

  // `what` names the things counted, for the error "the coordinator is at its limit of COUNT WHAT".
  Seats(int count, std::string what, ErrorKind refusal)
      : count_(count), what_(std::move(what)), refusal_(refusal) {}

 private:
  const int count_;
  const std::string what_;
  const ErrorKind refusal_;
  std::atomic<int> taken_ = 0;
};

}  // namespace kvlab
