#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

ArenaSizes SizeArenas(const PassShape& shape);

// Returns whether any layers come before the first one with a KV cache. Their output, the "shared
// prefix", is the same for every arm, so it is computed once and saved.
inline bool HasSharedPrefix(const ModelConfig& config) {
  return config.layers.front().attention() == nullptr;
}

// Returns a job's peak device memory. It covers the workspace, the final hidden states of the
// reference and the arm, and the backend's scratch. It also covers the residual stream and the
// saved shared prefix, unless those are kept on the host.
int64_t DeviceBytes(const PassShape& shape);

// Returns the page-locked host memory that a GPU job needs if its residual stream is on the host.
int64_t PinnedHostBytes(const PassShape& shape);

// Returns the least device memory with which a GPU job keeps `weight_bytes` of weights on the
// device. It includes room for a saved copy of the reference's residual stream, which lets an arm
// skip the first layers if it leaves them uncompressed.
int64_t BytesWithWeights(const PassShape& shape, int64_t weight_bytes);

// Returns how many tokens, and how many vocabulary entries, the model should process at a time to
// run fastest if memory allows.
TilePlan LargestTiles(const ModelConfig& config, const BackendTraits& backend);

// Returns the choices of batch sizes, fastest first, that fit in `budget` bytes of device memory
// and do not exceed those of `largest`. Fails with kOutOfMemory if none fits.
std::vector<TilePlan> PlansWithin(PassShape shape, const TilePlan& largest, int64_t budget);

}  // namespace kvlab
