#include "tests/cuda/shim/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

#include "tests/cuda/shim/device.h"

namespace kvlab::shim {

namespace context = boost::context::detail;

Fiber::Fiber(void (*entry)()) : entry_(entry), stack_bytes_(256 << 10) {
  constexpr size_t kGuardBytes = 64 << 10;
  char* stack = MapPages(kGuardBytes + stack_bytes_) + kGuardBytes;
  mprotect(stack - kGuardBytes, kGuardBytes, PROT_NONE);
  stack_ = stack;
  // Stacks that all began at the same offset in a page would share a few cache sets.
  static size_t count = 0;
  const size_t used = stack_bytes_ - count++ % 32 * 640;
  resume_ = context::make_fcontext(stack + used, used, Start);
}

void Fiber::SwitchTo(Fiber& next) {
  next_ = &next;
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
  const context::transfer_t transfer = context::jump_fcontext(next.resume_, this);
  Arrive(transfer, fake_stack);
}

void Fiber::Start(context::transfer_t transfer) {
  Arrive(transfer, nullptr);
  static_cast<Fiber*>(transfer.data)->next_->entry_();
}

void Fiber::Arrive(context::transfer_t transfer, void* fake_stack) {
  Fiber& previous = *static_cast<Fiber*>(transfer.data);
  previous.resume_ = transfer.fctx;
  __sanitizer_finish_switch_fiber(fake_stack, &previous.stack_, &previous.stack_bytes_);
}

}  // namespace kvlab::shim
