#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

ArenaSizes SizeArenas(const PassShape& shape);

// The shared prefix is the output of the layers before the first cache. All arms start from it.
inline bool HasSharedPrefix(const ModelConfig& config) {
  return config.layers.front().attention() == nullptr;
}

// The most device memory that one job holds: the workspace, the shared prefix, both passes'
// final hidden states and the backend's own scratch.
int64_t DeviceBytes(const PassShape& shape);

// The pinned host memory that a job on a GPU needs if its plan spills.
int64_t PinnedHostBytes(const PassShape& shape);

// The plans, fastest first and with tiles up to `largest`, whose DeviceBytes() is within `budget`.
// Fails with kOutOfMemory, giving the bytes needed and the budget, if there is none.
std::vector<TilePlan> PlansWithin(PassShape shape, const TilePlan& largest, int64_t budget);

}  // namespace kvlab
