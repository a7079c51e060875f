#include "tests/cuda/shim/block.h"

#include <fmt/core.h>

#include <bit>
#include <deque>
#include <utility>

#include "tests/cuda/shim/device.h"
#include "tests/cuda/shim/fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace kvlab::shim {
namespace {

struct Thread {
  Fiber* fiber = nullptr;  // Null until it starts.
  dim3 index;
  // The collective that it waits in.
  unsigned mask = 0;
  Collective collective = nullptr;
  int line = 0;
  void* operands = nullptr;
  AsyncCopies copies;
};

// These are masks of lanes. A live lane that is neither ready nor joined waits at the barrier.
struct Warp {
  unsigned alive = 0;
  unsigned ready = 0;
  unsigned joined = 0;
};

class Scheduler {
 public:
  void Run(const std::function<void()>& body, std::span<std::byte> shared, bool descending);
  bool SyncBlock(bool vote, int line);
  void JoinWarp(unsigned mask, Collective collective, void* operands, int line);

  std::span<std::byte> shared() const { return shared_; }
  int lane() const { return current_ % kLanes; }
  Thread& thread() { return threads_[current_]; }

 private:
  Warp& warp() { return warps_[current_ / kLanes]; }

  // Every fiber runs this. A thread that never waits hands its fiber on without a switch.
  [[noreturn]] static void Serve();
  void Exit();
  // Runs the collective that `lane` of the current warp waits in, if all its lanes are there.
  void TryCollective(int lane);
  // Makes another thread, or the same, the current one. False once all have exited.
  bool PickThread();
  Fiber& FiberOfThread();
  void Wait();

  const std::function<void()>* body_ = nullptr;
  std::span<std::byte> shared_;
  bool descending_ = false;
  std::array<Thread, kMostThreads> threads_;
  std::array<Warp, kMostThreads / kLanes> warps_;
  int warp_count_ = 0;
  int current_ = 0;

  int barrier_line_ = 0;  // 0 while no thread waits there.
  bool barrier_votes_ = false;
  bool barrier_result_ = false;

  Fiber host_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
};

Scheduler scheduler;

void Scheduler::Run(const std::function<void()>& body, std::span<std::byte> shared,
                    bool descending) {
  body_ = &body;
  shared_ = shared;
  descending_ = descending;
  warps_ = {};
  int count = 0;
  for (unsigned z = 0; z < blockDim.z; ++z) {
    for (unsigned y = 0; y < blockDim.y; ++y) {
      for (unsigned x = 0; x < blockDim.x; ++x, ++count) {
        threads_[count].index = {x, y, z};
        Warp& warp = warps_[count / kLanes];
        warp.ready = warp.alive |= 1U << count % kLanes;
      }
    }
  }
  warp_count_ = (count + kLanes - 1) / kLanes;
  current_ = descending ? count - 1 : 0;
  PickThread();
  host_.SwitchTo(FiberOfThread());
}

void Scheduler::Serve() {
  while (true) {
    (*scheduler.body_)();
    scheduler.Exit();
  }
}

void Scheduler::Exit() {
  Fiber* fiber = std::exchange(thread().fiber, nullptr);
  thread().copies.pending.clear();
  warp().alive &= ~(1U << lane());
  for (unsigned lanes = warp().joined; lanes != 0; lanes &= (lanes - 1) & warp().joined) {
    TryCollective(std::countr_zero(lanes));
  }
  const bool more = PickThread();
  if (more && thread().fiber == nullptr) {
    thread().fiber = fiber;
    return;
  }
  idle_.push_back(fiber);
  fiber->SwitchTo(more ? *thread().fiber : host_);
}

bool Scheduler::PickThread() {
  // Warps meet only at the barrier, so a warp that has stopped stays stopped until all have.
  const int step = descending_ ? -1 : 1;
  for (int index = current_ / kLanes; index >= 0 && index < warp_count_; index += step) {
    Warp& warp = warps_[index];
    if (warp.ready != 0) {
      const int lane =
          descending_ ? 31 - std::countl_zero(warp.ready) : std::countr_zero(warp.ready);
      warp.ready &= ~(1U << lane);
      current_ = index * kLanes + lane;
      threadIdx = thread().index;
      return true;
    }
    if (warp.joined != 0) {
      ThreadFault(
          fmt::format("deadlock: lanes {:#010x} wait for lanes that wait elsewhere", warp.joined));
    }
  }
  if (barrier_line_ == 0) return false;
  barrier_line_ = 0;
  barrier_result_ = std::exchange(barrier_votes_, false);
  for (Warp& warp : warps_) warp.ready = warp.alive;
  current_ = descending_ ? (warp_count_ - 1) * kLanes : 0;
  return PickThread();
}

Fiber& Scheduler::FiberOfThread() {
  Fiber*& fiber = thread().fiber;
  if (fiber == nullptr) {
    if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(Serve));
    fiber = idle_.back();
    idle_.pop_back();
  }
  return *fiber;
}

void Scheduler::Wait() {
  Fiber& own = *thread().fiber;
  PickThread();
  if (Fiber& next = FiberOfThread(); &next != &own) own.SwitchTo(next);
}

bool Scheduler::SyncBlock(bool vote, int line) {
  if (barrier_line_ != 0 && barrier_line_ != line) {
    ThreadFault(fmt::format("divergent barriers, on lines {} and {}", barrier_line_, line));
  }
  barrier_line_ = line;
  barrier_votes_ |= vote;
  Wait();
  return barrier_result_;
}

void Scheduler::JoinWarp(unsigned mask, Collective collective, void* operands, int line) {
  if ((mask >> lane() & 1) == 0) ThreadFault("a lane is missing from its own mask");
  Thread& own = thread();
  own.mask = mask;
  own.collective = collective;
  own.line = line;
  own.operands = operands;
  warp().joined |= 1U << lane();
  TryCollective(lane());
  Wait();
}

void Scheduler::TryCollective(int lane) {
  const Thread* lanes = &threads_[current_ / kLanes * kLanes];
  const Thread& own = lanes[lane];
  const unsigned members = own.mask & warp().alive;
  if ((members & ~warp().joined) != 0) return;
  WarpOperands operands{};
  for (int i = 0; i < kLanes; ++i) {
    if ((members >> i & 1) == 0) continue;
    // That lane may join this collective after its present one.
    if (lanes[i].mask != own.mask) return;
    if (lanes[i].collective != own.collective || lanes[i].line != own.line) {
      ThreadFault("divergent collectives: the lanes of one mask are at different instructions");
    }
    operands[i] = lanes[i].operands;
  }
  own.collective(operands);
  warp().joined &= ~members;
  warp().ready |= members;
}

}  // namespace

void RunBlock(const std::function<void()>& thread, std::span<std::byte> shared, bool descending) {
  scheduler.Run(thread, shared, descending);
}

void ThreadFault(std::string_view message) {
  Fault(fmt::format("{} (block {},{},{}, thread {},{},{})", message, blockIdx.x, blockIdx.y,
                    blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z));
}

int Lane() { return scheduler.lane(); }
std::span<std::byte> BlockSharedMemory() { return scheduler.shared(); }
AsyncCopies& ThreadCopies() { return scheduler.thread().copies; }
bool SyncBlock(bool vote, int line) { return scheduler.SyncBlock(vote, line); }

void JoinWarp(unsigned mask, Collective collective, void* operands, int line) {
  scheduler.JoinWarp(mask, collective, operands, line);
}

}  // namespace kvlab::shim
