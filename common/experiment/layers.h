#pragma once

#include <algorithm>
#include <vector>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"

namespace kvlab {

// These return what the arm does in one layer. The arm must have been through ResolveLayers().
const Quantizer& QuantizerAt(const Arm& arm, Side side, int layer);
const std::optional<Eviction>& EvictionAt(const Arm& arm, int layer);

// Returns the arm's default eviction, if any, followed by those of its per-layer rules.
std::vector<const Eviction*> EvictionsOf(const Arm& arm);
inline bool Evicts(const Arm& arm) { return !EvictionsOf(arm).empty(); }

// Returns the arm's default key or value quantizer, followed by those of its per-layer rules.
std::vector<const Quantizer*> QuantizersOf(const Arm& arm, Side side);

// These return every Codec (one way to round vectors) in an arm or an experiment. Each quantizer
// has its own `codec`, and `keep.high` for the tokens kept at higher precision. Each eviction has a
// `scorer`, which serves only to hold a script.
std::vector<const Codec*> CodecsOf(const Arm& arm);
std::vector<const Codec*> CodecsOf(const Experiment& experiment);

bool HasGivenTables(const Arm& arm);

// If `name` is `prefix` followed by "layer" and a number, such as "layer3", returns that number.
std::optional<int> LayerNamed(std::string_view name, const std::string& prefix = "");

// Returns a copy of `arm`, named "NAME-layerN", whose `at = "each"` rules apply only to `layer`.
Arm AtLayer(Arm arm, int layer);

// Replaces each shorthand for layers, such as -1 or "sliding", by this model's layer numbers. An
// arm with an `at = "each"` rule becomes one arm per layer, such as "NAME-layer3", and bars are
// updated to match. A layer that has no cache is refused. A second call changes nothing.
Experiment ResolveLayers(Experiment experiment, const CacheShapes& caches);

inline bool IsLayerKind(std::string_view word) { return word == "sliding" || word == "full"; }

inline constexpr int kMaxLayer = 9999;
inline constexpr size_t kMaxArms = 1000;

// Whether the arm has an `at = "each"` rule, and so will be expanded into one arm per layer.
inline bool IsTemplate(const Arm& arm) { return std::ranges::any_of(arm.layers, &LayerRule::each); }

}  // namespace kvlab
