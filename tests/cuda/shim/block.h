#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

// Runs one block's threads, each on a fiber.
namespace kvlab::shim {

inline constexpr int kLanes = 32;
inline constexpr int kMostThreads = 1024;

// Runs a block of blockDim's shape. `descending` lets the last warp and lane go first.
void RunBlock(const std::function<void()>& thread, std::span<std::byte> shared, bool descending);

// The functions below are called by the running CUDA thread.

// Calls Fault() with a message that names the thread.
[[noreturn]] void ThreadFault(std::string_view message);

int Lane();
std::span<std::byte> BlockSharedMemory();

// Each lane's operands, or null for a lane that takes no part.
using WarpOperands = std::array<void*, kLanes>;
using Collective = void (*)(const WarpOperands&);

// Waits for the lanes of `mask` that have not exited, and then calls `collective` once for them
// all. They must give the same `collective` and `line`.
void JoinWarp(unsigned mask, Collective collective, void* operands, int line = 0);

struct AsyncCopies {
  struct Copy {
    void* to;
    const void* from;  // Null for zeros.
    int64_t group;
  };

  std::vector<Copy> pending;
  int64_t open_group = 0;
};

AsyncCopies& ThreadCopies();

}  // namespace kvlab::shim
