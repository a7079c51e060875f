#pragma once

#include "common/experiment/cache_shape.h"
#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"

namespace kvlab {

// The first scored token is predicted before anything is dropped. Among fewer than so many, it can
// hide what an eviction does.
inline constexpr int64_t kFewestToShowEviction = 4;

// Whether an eviction acts on that one of `caches`, in a span of `length` tokens. It leaves layers
// with a window alone, unless the model has no others and the span is no longer than the window.
bool IsEvictable(const CacheShape& cache, const CacheShapes& caches, int64_t length);

// Refuses a span in which an eviction would act on no layer.
void CheckCanEvict(const CheckScope& scope, const CacheShapes& caches, int64_t length);

// The context tokens that a KV head of `layer` keeps, as a mean over the heads. The layer is one
// of `caches`, and is evictable.
int64_t KeptTokens(const Eviction& eviction, int64_t context, const CacheShapes& caches, int layer);

// The span as one of `caches` holds it under that eviction, if any.
SpanSize HeldSpan(const SpanSize& span, const std::optional<Eviction>& eviction,
                  const CacheShapes& caches, const CacheShape& cache);

// Whether the arm evicts by a built-in method, and quantizes nothing.
bool OnlyEvicts(const Arm& arm);

void CheckEviction(const CheckScope& scope, const Eviction& eviction, const Experiment& experiment);

}  // namespace kvlab
