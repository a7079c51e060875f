#pragma once

#include <cstdint>
#include <functional>

namespace kvlab {

// Calls `task` with each number from 0 to `count` - 1, in parallel on OpenMP's threads. `task` must
// not throw.
void RunOnThreads(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace kvlab
