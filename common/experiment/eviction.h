#pragma once

#include "common/experiment/cache_shape.h"
#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"

namespace kvlab {

// The properties of one eviction method, as its row in eviction_table.h gives them.
struct EvictionMethod {
  std::string_view name;
  bool sinks = false;        // It always keeps the first `sinks` tokens.
  bool window = false;       // It has the settings `window` and `pool`.
  bool pyramid = false;      // Later layers keep fewer tokens, as `beta` says.
  bool consecutive = false;  // It drops the tokens that directly follow the sinks.
};

// Stands in Eviction::method when a script scores the tokens. It has no row.
inline constexpr std::string_view kScriptMethod = "script";

std::span<const EvictionMethod> EvictionMethods();
// Returns the properties of the eviction's method. Refuses one that this build does not have.
EvictionMethod MethodOf(const Eviction& eviction);

// Calls `visit(key, member, applies)` for each setting that only some methods have.
void ForEachMethodSetting(auto& eviction, const auto& visit) {
  const EvictionMethod method = MethodOf(eviction);
  visit("sinks", eviction.sinks, method.sinks);
  visit("window", eviction.window, method.window);
  visit("pool", eviction.pool, method.window);
  visit("beta", eviction.beta, method.pyramid);
}

// The first scored token is predicted before anything is dropped, so with fewer scored tokens than
// this an eviction looks better than it is.
inline constexpr int64_t kFewestToShowEviction = 4;

// Whether an eviction acts on that one of `caches`, in a span of `length` tokens. It leaves layers
// with a window alone, unless the model has no others and the span is no longer than the window.
bool IsEvictable(const CacheShape& cache, const CacheShapes& caches, int64_t length);

// Refuses a span in which an eviction would act on no layer.
void CheckCanEvict(const CheckScope& scope, const CacheShapes& caches, int64_t length);

// Returns `span` with the sliding window of the layer `cache`, and the tokens that it evicts.
SpanSize HeldSpan(const SpanSize& span, const std::optional<Eviction>& eviction,
                  const CacheShapes& caches, const CacheShape& cache);

// Whether the arm evicts by a built-in method, and quantizes nothing.
bool OnlyEvicts(const Arm& arm);

void CheckEviction(const CheckScope& scope, const Eviction& eviction, const Experiment& experiment);

}  // namespace kvlab
