#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/backend/backend.h"

namespace kvlab {

// Apart from the backend, so that memory can be planned without its libraries.
inline BackendTraits CpuTraits(int threads) {
  // More threads need more blocks of queries to share out.
  return {.token_tile = 1024 * std::clamp<int64_t>(threads / 4, 1, 4), .vocab_tile = 2048};
}

}  // namespace kvlab
