#pragma once

#include "common/experiment/cache_shape.h"
#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"

namespace kvlab {

// The context tokens that a KV head of `layer` keeps, as a mean over the heads. The layer is one
// of `caches`, and has no window.
int64_t KeptTokens(const Eviction& eviction, int64_t context, const CacheShapes& caches, int layer);

// Whether the arm evicts by a built-in method, and quantizes nothing.
bool OnlyEvicts(const Arm& arm);

void CheckEviction(const CheckScope& scope, const Eviction& eviction, const Experiment& experiment);

}  // namespace kvlab
