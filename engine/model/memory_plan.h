#pragma once

#include <cstdint>
#include <vector>

#include "engine/pass/pass_shape.h"
#include "engine/pass/workspace.h"

namespace kvlab {

ArenaSizes SizeArenas(const PassShape& shape);

// Whether layers come before the first cache, so that their output is worth saving for all arms.
inline bool HasSharedPrefix(const ModelConfig& config) {
  return config.layers.front().attention() == nullptr;
}

// The most device memory that a span-arm holds: the workspace, the shared prefix, both passes'
// final hidden states and the backend's own scratch.
int64_t DeviceBytes(const PassShape& shape);

// The host memory that it pins besides: the residual stream and the shared prefix, if they spill.
int64_t PinnedHostBytes(const PassShape& shape);

// The plans, fastest first and with tiles up to `largest`, whose DeviceBytes() is within `budget`.
// Fails with kOutOfMemory, giving the bytes needed and the budget, if there is none.
std::vector<TilePlan> PlansWithin(PassShape shape, const TilePlan& largest, int64_t budget);

}  // namespace kvlab
