#include "common/experiment/eviction.h"

#include <array>
#include <cmath>

#include "common/base/spelling.h"
#include "common/experiment/attachments.h"
#include "common/experiment/eviction_table.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"

namespace kvlab {
namespace {

// Returns how many tokens the method PyramidKV keeps in one layer. `layers` is the number of layers
// that evict, and `depth` is this layer's index among them. The count falls linearly from layer to
// layer. It is rounded half to even, as in the kvpress library.
int64_t PyramidTokens(const Eviction& eviction, double context, int depth, int layers) {
  const auto window = static_cast<double>(eviction.window);
  const double mean = eviction.tokens > 0 ? std::min(context, static_cast<double>(eviction.tokens))
                                          : context * (1 - eviction.ratio);
  double least = mean / eviction.beta;
  double most = 2 * mean - least;
  if (most >= context - window) {
    most = context - window;
    least = 2 * mean - most;
  }
  // If only one layer evicts, it keeps `mean` tokens. The slope would give it `most`, which can be
  // nearly twice as many.
  const bool slopes = most >= least && least >= window && layers > 1;
  return std::llrint(slopes ? most - depth * ((most - least) / (layers - 1)) : mean);
}

// Returns how many context tokens `layer` keeps after eviction, as a mean over its KV heads.
int64_t KeptTokens(const Eviction& eviction, int64_t context, const CacheShapes& caches,
                   int layer) {
  int64_t kept = RollingEviction{context, eviction.tokens, eviction.ratio}.Kept(context);
  if (MethodOf(eviction).pyramid && !eviction.adaptive) {
    int depth = 0;
    int layers = 0;
    for (const CacheShape& cache : caches) {
      if (!IsEvictable(cache, caches, context)) continue;
      ++layers;
      depth += cache.layer < layer ? 1 : 0;
    }
    kept = PyramidTokens(eviction, static_cast<double>(context), depth, layers);
  }
  return std::max<int64_t>(kept, 1);
}

void CheckEvery(const CheckScope& scope, const Eviction& eviction) {
  scope.InRange("every", eviction.every, 0, kMaxSpanTokens);
  if (eviction.every == 0) return;
  const EvictionMethod method = MethodOf(eviction);
  scope.Require(method.rolls, "every",
                fmt::format("does not combine with the method {}, which needs the whole context",
                            method.name));
  scope.Require(!eviction.adaptive, "every", "does not combine with adaptive");
  scope.Require(!method.window || eviction.window <= eviction.every, "every",
                fmt::format("is {}, but a cache has only the queries since its last eviction; give "
                            "a window of at most that many, not {}",
                            eviction.every, eviction.window));
}

}  // namespace

std::span<const EvictionMethod> EvictionMethods() {
#define KVLAB_METHOD_INFO(word, Scorer, ...) EvictionMethod{.name = (word), __VA_ARGS__},
  static constexpr std::array kMethods{KVLAB_EVICTION_METHODS(KVLAB_METHOD_INFO)};
#undef KVLAB_METHOD_INFO
  return kMethods;
}

EvictionMethod MethodOf(const Eviction& eviction) {
  if (eviction.method == kScriptMethod) return {kScriptMethod};
  for (const EvictionMethod& method : EvictionMethods()) {
    if (method.name == eviction.method) return method;
  }
  Refuse("this version of kvlab has no eviction method {}", Quoted(eviction.method));
}

bool IsEvictable(const CacheShape& cache, const CacheShapes& caches, int64_t length) {
  return cache.window == 0 ||
         (cache.window >= length && std::ranges::all_of(caches, &CacheShape::window));
}

void CheckCanEvict(const CheckScope& scope, const CacheShapes& caches, int64_t length) {
  const auto evictable = [&](const CacheShape& cache) {
    return IsEvictable(cache, caches, length);
  };
  if (std::ranges::any_of(caches, evictable)) return;
  scope.Require(false, "evict",
                fmt::format("needs a layer that sees all {} tokens, and all of this model's have a "
                            "window of {}",
                            length, caches.front().window));
}

SpanSize HeldSpan(const SpanSize& span, const std::optional<Eviction>& eviction,
                  const CacheShapes& caches, const CacheShape& cache) {
  if (!eviction || !IsEvictable(cache, caches, span.length))
    return {span.context, span.length, cache.window};
  if (eviction->every > 0) {
    return {.context = span.context,
            .length = span.length,
            .rolling = RollingEviction{eviction->every, eviction->tokens, eviction->ratio}};
  }
  const int64_t kept = KeptTokens(*eviction, span.context, caches, cache.layer);
  SpanSize held{span.context, span.length, 0, span.context - kept};
  if (MethodOf(*eviction).consecutive) held.run_from = std::min(eviction->sinks, kept);
  return held;
}

bool EvictsWhileReading(const Arm& arm) {
  return std::ranges::any_of(EvictionsOf(arm), &Eviction::every);
}

bool OnlyEvicts(const Arm& arm) {
  return Evicts(arm) && !EvictsWhileReading(arm) &&
         std::ranges::none_of(CodecsOf(arm), &Codec::quantizes);
}

void CheckEviction(const CheckScope& scope, const Eviction& eviction,
                   const Experiment& experiment) {
  scope.Require(
      eviction.ratio >= 0 && eviction.ratio < 1, "ratio",
      fmt::format("is {}; allowed: the share to drop, from 0 to below 1", eviction.ratio));
  scope.InRange("tokens", eviction.tokens, 0, kMaxSpanTokens);
  scope.Require(eviction.tokens == 0 || eviction.ratio == 0, "ratio",
                "has no meaning beside tokens");
  CheckEvery(scope, eviction);
  scope.InRange("sinks", eviction.sinks, 0, kMaxSpanTokens);
  scope.InRange("window", eviction.window, 1, kMaxSpanTokens);
  scope.InRange("pool", eviction.pool, 1, 255);
  scope.Require(eviction.pool % 2 == 1, "pool", "must be odd, to have a middle");
  scope.InRange("beta", eviction.beta, 1, 1000);
  const bool scripted = MethodOf(eviction).name == kScriptMethod;
  scope.Require(scripted ? eviction.scorer.scripted() : eviction.scorer == Codec{}, "script",
                "or method must be given, and not both");
  CheckQuantizer(scope, {eviction.scorer}, Side::kKeys, /*has_calibration=*/true);
  CheckAttachmentsOf(scope, eviction.scorer, experiment);
}

}  // namespace kvlab
