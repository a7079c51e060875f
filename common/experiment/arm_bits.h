#pragma once

#include <optional>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"

namespace kvlab {

// An arm's bits per value, over the values of all its layers.
struct Bits {
  // Holding::Bits() of each side, as the weighted mean over layers.
  double keys = 0;
  double values = 0;
  // The most that all layers hold together at any query: of both sides, and of the values alone.
  double reading = 0;
  double reading_values = 0;

  double mean() const { return (keys + values) / 2; }
};

// The bits of one side as `match_bits` counts them, if all layers have that quantizer.
double MatchedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                   const SpanSize& span);

// The most that one side of an arm can take, whose rules and `match_bits` must be resolved. Empty
// if a script codes a layer.
std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span);
// The same for all its figures.
std::optional<Bits> ExpectedArmBits(const Arm& arm, const CacheShapes& caches,
                                    const SpanSize& span);

// What a real cache would need beside its tokens' one copy each, in bits per value of a span of
// `length` tokens: a ledger's debts, and what a window's low copies are made from unless that is
// the high copy. A bar's budget counts it.
double ScratchBits(const Arm& arm, Side side, const CacheShapes& caches, int64_t length);

// The layers in which `quantizer`, which is one of QuantizersOf() the arm, codes that side.
CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches);

}  // namespace kvlab
