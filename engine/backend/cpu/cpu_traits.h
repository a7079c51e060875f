#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/backend/backend.h"

namespace kvlab {

// This is not a member of CpuBackend, so that `kvctl plan` can use it without linking OpenMP.
inline BackendTraits CpuTraits(int threads) {
  // The number of tokens processed at once grows with the threads, so that each has enough work.
  return {.token_tile = 1024 * std::clamp<int64_t>(threads / 4, 1, 4), .vocab_tile = 2048};
}

}  // namespace kvlab
