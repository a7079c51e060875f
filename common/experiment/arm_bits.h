#pragma once

#include <optional>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"

namespace kvlab {

// The size of an arm's cache, in bits per value, over all of the model's layers.
struct Bits {
  // The sizes of the keys and of the values while tokens are scored, averaged over the layers.
  double keys = 0;
  double values = 0;
  // The largest size at any point in the span, for the whole cache and for the values alone.
  double reading = 0;
  double reading_values = 0;

  double mean() const { return (keys + values) / 2; }
};

// These count the numbers that an uncompressed cache holds for a span of `length` tokens. The first
// counts one layer's keys or values, and the second counts the whole model's cache.
double StoredValues(const CacheShape& cache, Side side, int64_t length);
double StoredValues(const CacheShapes& caches, int64_t length);

// Returns the bits per value of the keys or the values if every layer uses `quantizer`. The setting
// `match_bits` uses this size to make one arm no larger than another.
double MatchedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                   const SpanSize& span);

// These give an upper bound on an arm's bits per value, before it runs. The arm must have been
// through ResolveLayers() and ResolveArm(). They return nothing if a Python script quantizes.
std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span);
std::optional<Bits> ExpectedArmBits(const Arm& arm, const CacheShapes& caches,
                                    const SpanSize& span);

// Returns the extra memory that a real cache would need for this arm, in bits per value of a span
// of `length` tokens. It holds the rounding errors that a `ledger` carries over to later tokens,
// and the recent vectors that are yet to be quantized. A bar's limit on bits includes it.
double ScratchBits(const Arm& arm, Side side, const CacheShapes& caches, int64_t length);

// Return the bytes of the fitted matrices that one side of a layer needs, or a whole arm. They do
// not grow with the number of tokens, so they are not part of the bits per value.
int64_t TableBytes(const Quantizer& quantizer, Side side, const CacheShape& cache);
int64_t TableBytes(const Arm& arm, const CacheShapes& caches);

// Returns the layers in which the arm applies `quantizer` to that side (keys or values). Quantizers
// are compared by address, so `quantizer` must come from QuantizersOf(arm, side).
CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches);

}  // namespace kvlab
