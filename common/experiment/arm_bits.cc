#include "common/experiment/arm_bits.h"

#include <algorithm>
#include <map>

#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

// Layers that hold alike, with their share of one side's values.
struct AlikeLayers {
  double share;
  Holding holding;
};

// Empty if a script codes a layer.
std::vector<AlikeLayers> HoldingsOf(const Arm& arm, Side side, const CacheShapes& caches,
                                    const SpanSize& span, Assume assume = Assume::kWorstCase) {
  double total = 0;
  for (const CacheShape& cache : caches) total += cache.values(side) * cache.Held(span.length);
  std::vector<AlikeLayers> all;
  for (const Quantizer* quantizer : QuantizersOf(arm, side)) {
    std::map<std::pair<int, SpanSize>, double> values_by_kind;
    for (const CacheShape& cache : CachesCodedBy(*quantizer, arm, side, caches)) {
      if (quantizer->scripted()) return {};
      const SpanSize held = HeldSpan(span, EvictionAt(arm, cache.layer), caches, cache);
      values_by_kind[{cache.dim(side), held}] += cache.values(side) * cache.Held(span.length);
    }
    for (const auto& [kind, values] : values_by_kind)
      all.push_back({values / total, ExpectedHolding(*quantizer, kind.first, kind.second, assume)});
  }
  return all;
}

double MeanBits(const std::vector<AlikeLayers>& side) {
  double bits = 0;
  for (const auto& [share, holding] : side) bits += share * holding.Bits();
  return bits;
}

}  // namespace

double MatchedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                   const SpanSize& span) {
  return MeanBits(HoldingsOf({"", quantizer, quantizer}, side, caches, span, Assume::kEvenSpread));
}

std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span) {
  const std::vector<AlikeLayers> layers = HoldingsOf(arm, side, caches, span);
  return layers.empty() ? std::nullopt : std::optional(MeanBits(layers));
}

std::optional<Bits> ExpectedArmBits(const Arm& arm, const CacheShapes& caches,
                                    const SpanSize& span) {
  const std::vector<AlikeLayers> keys = HoldingsOf(arm, Side::kKeys, caches, span);
  const std::vector<AlikeLayers> values = HoldingsOf(arm, Side::kValues, caches, span);
  if (keys.empty() || values.empty()) return std::nullopt;
  Bits bits{MeanBits(keys), MeanBits(values)};
  std::vector<Holding::Weighted> parts;
  parts.reserve(keys.size() + values.size());
  for (const auto& [share, holding] : values) parts.push_back({share, &holding});
  bits.reading_values = Holding::Peak(parts, 0);
  for (const auto& [share, holding] : keys) parts.push_back({share, &holding});
  bits.reading = Holding::Peak(parts, 0) / 2;
  return bits;
}

double ScratchBits(const Arm& arm, Side side, const CacheShapes& caches, int64_t length) {
  double bits = 0;
  double values = 0;
  for (const CacheShape& cache : caches) {
    const auto& [codec, keep, before_rope] = QuantizerAt(arm, side, cache.layer);
    const int64_t held = SpanSize{.length = length, .window = cache.window}.held();
    double of_a_direction = 0;
    for (const Codec* copy : {&codec, &keep.high}) {
      if (copy->ledger != KeyGrouping::kNone)
        of_a_direction += copy->ledger_groups * kUnquantizedBits;
    }
    if (keep.demote == Demote::kOriginal && keep.high.quantizes()) {
      // A low copy that needs no other token can be made at once, and replaces the original.
      const bool at_once = codec.block() == 1 && !codec.scripted();
      of_a_direction += static_cast<double>(std::min(keep.recent + keep.block - 1, held)) *
                        (at_once ? CodecBits(codec, cache.dim(side)) : kUnquantizedBits);
    }
    bits += cache.values(side) * of_a_direction;
    values += static_cast<double>(cache.values(side) * held);
  }
  return bits / values;
}

CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches) {
  std::erase_if(caches, [&](const CacheShape& cache) {
    return &QuantizerAt(arm, side, cache.layer) != &quantizer;
  });
  return caches;
}

}  // namespace kvlab
