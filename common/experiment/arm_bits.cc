#include "common/experiment/arm_bits.h"

#include <algorithm>
#include <map>

#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

// Returns the planned sizes of the arm's keys or values. Layers share one Holding if they use the
// same quantizer and have the same head size and HeldSpan(). The result is empty if a script
// quantizes that side in any layer.
std::vector<Holding> HoldingsOf(const Arm& arm, Side side, const CacheShapes& caches,
                                const SpanSize& span, Assume assume = Assume::kWorstCase) {
  std::vector<Holding> all;
  for (const Quantizer* quantizer : QuantizersOf(arm, side)) {
    std::map<std::pair<int, SpanSize>, int64_t> heads_by_size;
    for (const CacheShape& cache : CachesCodedBy(*quantizer, arm, side, caches)) {
      if (quantizer->scripted()) return {};
      const SpanSize held = HeldSpan(span, EvictionAt(arm, cache.layer), caches, cache);
      heads_by_size[{cache.dim(side), held}] += cache.heads;
    }
    for (const auto& [size, heads] : heads_by_size)
      all.push_back(ExpectedHolding(*quantizer, size.first, size.second, heads, assume));
  }
  return all;
}

}  // namespace

std::optional<double> KeyShare(const CacheShapes& caches) {
  if (!IsLatent(caches)) return std::nullopt;
  return StoredValues(caches[0], Side::kKeys, 1) / StoredValues(CacheShapes{caches[0]}, 1);
}

double StoredValues(const CacheShape& cache, Side side, int64_t length) {
  return static_cast<double>(cache.values(side) * SpanSize{0, length, cache.window}.held());
}

double StoredValues(const CacheShapes& caches, int64_t length) {
  double values = 0;
  for (const CacheShape& cache : caches)
    values += StoredValues(cache, Side::kKeys, length) + StoredValues(cache, Side::kValues, length);
  return values;
}

double MatchedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                   const SpanSize& span) {
  const Arm arm{.keys = quantizer, .values = quantizer};
  return Holding::Mean(HoldingsOf(arm, side, caches, span, Assume::kEvenSpread), &Holding::Bits);
}

std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span) {
  const std::vector<Holding> layers = HoldingsOf(arm, side, caches, span);
  return layers.empty() ? std::nullopt : std::optional(Holding::Mean(layers, &Holding::Bits));
}

std::optional<Bits> ExpectedArmBits(const Arm& arm, const CacheShapes& caches,
                                    const SpanSize& span) {
  const std::vector<Holding> keys = HoldingsOf(arm, Side::kKeys, caches, span);
  const std::vector<Holding> values = HoldingsOf(arm, Side::kValues, caches, span);
  if (keys.empty() || values.empty()) return std::nullopt;
  std::vector<Holding> both = values;
  both.insert(both.end(), keys.begin(), keys.end());
  return Bits{Holding::Mean(keys, &Holding::Bits), Holding::Mean(values, &Holding::Bits),
              Holding::Peak(both, 0), Holding::Peak(values, 0), KeyShare(caches)};
}

double ScratchBits(const Arm& arm, Side side, const CacheShapes& caches, int64_t length) {
  double bits = 0;
  double values = 0;
  for (const CacheShape& cache : caches) {
    const auto& [codec, keep, before_rope] = QuantizerAt(arm, side, cache.layer);
    const int64_t held = SpanSize{.length = length, .window = cache.window}.held();
    double per_channel = 0;
    for (const Codec* copy : {&codec, &keep.high}) {
      if (copy->ledger != KeyGrouping::kNone) per_channel += copy->ledger_groups * kUnquantizedBits;
    }
    if (keep.demote == Demote::kOriginal && keep.high.quantizes()) {
      // A token's unquantized vector is kept only so that `codec` can quantize it when the token
      // leaves the window. If `codec` quantizes each token by itself, it can do so as soon as the
      // token arrives, and only the quantized copy need be kept.
      const bool at_once = codec.block() == 1 && !codec.scripted();
      per_channel += static_cast<double>(std::min(keep.recent + keep.block - 1, held)) *
                     (at_once ? CodecBits(codec, cache.dim(side)) : kUnquantizedBits);
    }
    bits += cache.values(side) * per_channel;
    values += StoredValues(cache, side, length);
  }
  return bits / values;
}

int64_t TableBytes(const Quantizer& quantizer, Side side, const CacheShape& cache) {
  int64_t bytes = 0;
  for (const Codec* codec : {&quantizer.codec, &quantizer.keep.high}) {
    bytes += cache.heads * TableBytes(*codec, cache.dim(side));
    // A layer's heads share one list of fitted scales or levels.
    if (codec->grid == kDictionaryGrid) bytes += int64_t{sizeof(float)} << codec->dictionary_bits;
    if (LevelsOf(codec->grid) == Levels::kFitted) bytes += int64_t{sizeof(float)} << codec->bits;
  }
  return bytes;
}

int64_t TableBytes(const Arm& arm, const CacheShapes& caches) {
  int64_t bytes = 0;
  for (const CacheShape& cache : caches) {
    for (const Side side : {Side::kKeys, Side::kValues})
      bytes += TableBytes(QuantizerAt(arm, side, cache.layer), side, cache);
  }
  return bytes;
}

CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches) {
  std::erase_if(caches, [&](const CacheShape& cache) {
    return &QuantizerAt(arm, side, cache.layer) != &quantizer;
  });
  return caches;
}

}  // namespace kvlab
