#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace kvlab {

// The fast fp32 backend. It sets the calling thread's OpenMP team to `threads`, or leaves it at all
// cores if that is 0, and must be used from that thread.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

}  // namespace kvlab
