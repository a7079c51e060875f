#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace kvlab::shim {

// A stack and a place to resume, known to AddressSanitizer. Boost's own fiber class tells it
// nothing unless built on ucontext, which makes a system call for every switch.
class Fiber {
 public:
  // Stands for the stack that the caller is on.
  Fiber() = default;
  // `entry` must never return, and the stack is never freed.
  explicit Fiber(void (*entry)());

  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Suspends this fiber, which must be the running one.
  void SwitchTo(Fiber& next);

 private:
  static void Start(boost::context::detail::transfer_t transfer);
  static void Arrive(boost::context::detail::transfer_t transfer, void* fake_stack);

  void (*entry_)() = nullptr;
  boost::context::detail::fcontext_t resume_ = nullptr;
  Fiber* next_ = nullptr;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
};

}  // namespace kvlab::shim
