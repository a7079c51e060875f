#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/backend/backend.h"

namespace kvlab {

// This is outside the backend so that `kvctl plan` can use it without linking OpenMP.
inline BackendTraits CpuTraits(int threads) {
  // More threads need more blocks of queries to share out.
  return {.token_tile = 1024 * std::clamp<int64_t>(threads / 4, 1, 4), .vocab_tile = 2048};
}

}  // namespace kvlab
