#pragma once

#include <optional>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"

namespace kvlab {

// An arm's bits per value, over the values of all its layers.
struct Bits {
  // The size of the keys, and of the values, while tokens are scored, as a mean over layers.
  double keys = 0;
  double values = 0;
  // The most that all layers hold together at any query: of both sides, and of the values alone.
  double reading = 0;
  double reading_values = 0;

  double mean() const { return (keys + values) / 2; }
};

// The numbers that an exact cache stores for a span of `length` tokens, as Holding::values() counts
// them: in one side of a layer, and in the whole model.
double StoredValues(const CacheShape& cache, Side side, int64_t length);
double StoredValues(const CacheShapes& caches, int64_t length);

// The bits of one side as `match_bits` counts them, if all layers have that quantizer.
double MatchedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                   const SpanSize& span);

// The most bits that an arm can take, on one side or in all its figures. Its layer rules and
// `match_bits` must be resolved. Empty if it has a script, whose bits are known only once it runs.
std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span);
std::optional<Bits> ExpectedArmBits(const Arm& arm, const CacheShapes& caches,
                                    const SpanSize& span);

// The working state that a real cache would need, in bits per value of a span of `length` tokens:
// a ledger's debts, and the originals of recent tokens that it has yet to quantize. A bar's budget
// counts it.
double ScratchBits(const Arm& arm, Side side, const CacheShapes& caches, int64_t length);

// The layers in which `quantizer`, which is one of QuantizersOf() the arm, codes that side.
CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches);

}  // namespace kvlab
