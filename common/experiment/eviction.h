#pragma once

#include "common/experiment/cache_shape.h"
#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"

namespace kvlab {

// The properties of one eviction method, as its row in eviction_table.h gives them.
struct EvictionMethod {
  std::string_view name;
  bool sinks = false;        // The method always keeps the first Eviction::sinks tokens.
  bool window = false;       // It scores by the attention of the last Eviction::window queries.
  bool pyramid = false;      // Later layers keep fewer tokens than earlier ones.
  bool consecutive = false;  // It drops the tokens that directly follow the sinks.
  bool rolls = false;        // It can evict repeatedly, as it needs no token that it has dropped.
};

// Eviction::method has this value when a Python script scores the tokens, not a built-in method.
inline constexpr std::string_view kScriptMethod = "script";

std::span<const EvictionMethod> EvictionMethods();
// Returns the properties of the eviction's method. Refuses one that this build does not have.
EvictionMethod MethodOf(const Eviction& eviction);

// Calls `visit(key, member, applies)` for each setting that only some methods have. `key` is its
// name in experiment files, and `applies` says whether this eviction's method has it.
void ForEachMethodSetting(auto& eviction, const auto& visit) {
  const EvictionMethod method = MethodOf(eviction);
  visit("sinks", eviction.sinks, method.sinks);
  visit("window", eviction.window, method.window);
  visit("pool", eviction.pool, method.window);
  visit("beta", eviction.beta, method.pyramid);
}

// The first scored token is predicted before any token is evicted. With fewer scored tokens than
// this, that one prediction weighs so much that eviction looks better than it is.
inline constexpr int64_t kFewestToShowEviction = 4;

// Whether eviction applies to the layer `cache`, in a span of `length` tokens. A layer with a
// sliding window is exempt, unless all the layers in `caches` have one and the span fits in it.
bool IsEvictable(const CacheShape& cache, const CacheShapes& caches, int64_t length);

// Refuses a span in which an eviction would act on no layer.
void CheckCanEvict(const CheckScope& scope, const CacheShapes& caches, int64_t length);

// Returns the SpanSize of the layer `cache`. It has the context and length of `span`. It also says
// what `eviction` drops if that acts on the layer, and otherwise has the layer's sliding window.
SpanSize HeldSpan(const SpanSize& span, const std::optional<Eviction>& eviction,
                  const CacheShapes& caches, const CacheShape& cache);

// Whether the arm evicts repeatedly as it reads (the setting `every`), and not just once.
bool EvictsWhileReading(const Arm& arm);
// Whether the arm does nothing but evict at the context's end, with a built-in method.
bool OnlyEvicts(const Arm& arm);

void CheckEviction(const CheckScope& scope, const Eviction& eviction, const Experiment& experiment);

}  // namespace kvlab
