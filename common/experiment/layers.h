#pragma once

#include <algorithm>
#include <vector>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"

// Arms whose quantizers differ from layer to layer.
namespace kvlab {

// These return what the arm does in one layer. The arm must have been through ResolveLayers().
const Quantizer& QuantizerAt(const Arm& arm, Side side, int layer);
const std::optional<Eviction>& EvictionAt(const Arm& arm, int layer);

// The arm's own eviction if it has one, then those of its rules.
std::vector<const Eviction*> EvictionsOf(const Arm& arm);
inline bool Evicts(const Arm& arm) { return !EvictionsOf(arm).empty(); }

// The arm's own quantizer for that side, then those of its rules.
std::vector<const Quantizer*> QuantizersOf(const Arm& arm, Side side);

// The low and high codecs of all those quantizers on both sides, and the evictions' scorers.
std::vector<const Codec*> CodecsOf(const Arm& arm);
std::vector<const Codec*> CodecsOf(const Experiment& experiment);

bool HasGivenTables(const Arm& arm);

// The number N, if `name` has the form PREFIXlayerN.
std::optional<int> LayerNamed(std::string_view name, const std::string& prefix = "");

// Returns the arm that an arm with an `at = "each"` rule becomes for one layer.
Arm AtLayer(Arm arm, int layer);

// The experiment on a model with these layers. Layers named by kind or from the end get their
// numbers, in rules and in a dump, and an arm with an `each` rule becomes the arms "NAME-layer3"
// and so on, in bars too. Refuses a layer that has no cache. Resolving twice changes nothing.
Experiment ResolveLayers(Experiment experiment, const CacheShapes& caches);

inline bool IsLayerKind(std::string_view word) { return word == "sliding" || word == "full"; }

inline constexpr int kMaxLayer = 9999;
inline constexpr size_t kMaxArms = 1000;

// Whether ResolveLayers() makes one arm of it for each layer.
inline bool IsTemplate(const Arm& arm) { return std::ranges::any_of(arm.layers, &LayerRule::each); }

}  // namespace kvlab
