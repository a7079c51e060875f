#pragma once

#include "common/experiment/cache_shape.h"
#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/bits.h"

namespace kvlab {

// The first scored token is predicted before anything is dropped. Among fewer than so many, it can
// hide what an eviction does.
inline constexpr int64_t kFewestToShowEviction = 4;

// The context tokens that a KV head of `layer` keeps, as a mean over the heads. The layer is one
// of `caches`, and has no window.
int64_t KeptTokens(const Eviction& eviction, int64_t context, const CacheShapes& caches, int layer);

// The span as one of `caches` holds it under that eviction, if any.
SpanSize HeldSpan(const SpanSize& span, const std::optional<Eviction>& eviction,
                  const CacheShapes& caches, const CacheShape& cache);

// Whether the arm evicts by a built-in method, and quantizes nothing.
bool OnlyEvicts(const Arm& arm);

void CheckEviction(const CheckScope& scope, const Eviction& eviction, const Experiment& experiment);

}  // namespace kvlab
