#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace kvlab {

// Makes the fast fp32 backend, which must then be used from the calling thread. It sets that
// thread's number of OpenMP threads to `threads`, unless that is 0.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

}  // namespace kvlab
