#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace kvlab {

// Makes the fast fp32 backend. It must be used from the thread that made it, because `threads` is
// applied as that thread's OpenMP thread count. If `threads` is 0, the count is left unchanged.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

}  // namespace kvlab
