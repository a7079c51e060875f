#include "common/experiment/arm_bits.h"

#include <map>

#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

// What `some` of the layers add to the mean over `all`.
double ShareOfBits(const Quantizer& quantizer, Side side, const CacheShapes& some,
                   const CacheShapes& all, const SpanSize& span, const Arm& arm = {}) {
  double total = 0;
  for (const CacheShape& cache : all) total += cache.values(side) * cache.Held(span.length);
  std::map<std::pair<int, SpanSize>, double> values_by_kind;
  for (const CacheShape& cache : some) {
    values_by_kind[{cache.dim(side), HeldSpan(span, EvictionAt(arm, cache.layer), all, cache)}] +=
        cache.values(side) * cache.Held(span.length);
  }
  double bits = 0;
  for (const auto& [kind, values] : values_by_kind)
    bits += values / total * ExpectedBits(quantizer, kind.first, kind.second);
  return bits;
}

}  // namespace

double ExpectedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                    const SpanSize& span) {
  return ShareOfBits(quantizer, side, caches, caches, span);
}

std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span) {
  double mean = 0;
  for (const Quantizer* quantizer : QuantizersOf(arm, side)) {
    const CacheShapes coded = CachesCodedBy(*quantizer, arm, side, caches);
    if (coded.empty()) continue;
    if (quantizer->codec.scripted() || quantizer->keep.high.scripted()) return std::nullopt;
    mean += ShareOfBits(*quantizer, side, coded, caches, span, arm);
  }
  return mean;
}

CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches) {
  std::erase_if(caches, [&](const CacheShape& cache) {
    return &QuantizerAt(arm, side, cache.layer) != &quantizer;
  });
  return caches;
}

}  // namespace kvlab
