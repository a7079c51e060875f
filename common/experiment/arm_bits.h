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
  std::optional<double> key_share;  // The result of KeyShare().

  double mean() const {
    return key_share ? values + *key_share * (keys - values) : (keys + values) / 2;
  }
};

// Returns the share of the cache's numbers that belong to keys, if the model has latent attention.
// For any other model it returns nothing, which stands for a half.
std::optional<double> KeyShare(const CacheShapes& caches);

// These return how many numbers an uncompressed cache holds for a span of `length` tokens. The
// first counts one side (keys or values) of one layer, and the second the whole model's cache.
double StoredValues(const CacheShape& cache, Side side, int64_t length);
double StoredValues(const CacheShapes& caches, int64_t length);

// Returns the bits per value of the keys or the values if every layer uses `quantizer`. The setting
// `match_bits` uses this size to make one arm no larger than another.
double MatchedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                   const SpanSize& span);

// These give an upper bound on an arm's bits per value, before it runs. They return nothing if a
// Python script quantizes. The arm must have been through ResolveLayers() and ResolveArm(), which
// work out the settings that depend on the model.
std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span);
std::optional<Bits> ExpectedArmBits(const Arm& arm, const CacheShapes& caches,
                                    const SpanSize& span);

// Returns the memory that a real cache would need for this arm's keys or values beyond their
// reported bits, in bits per value for a span of `length` tokens. A bar's limit on bits includes
// this memory, which holds two things. One is the rounding errors that the setting `ledger` carries
// over to later tokens. The other is a second copy of each token in the window. That copy is needed
// if the window is itself quantized (`keep.as`), and a token that leaves the window is quantized
// from its original vector (Demote::kOriginal).
double ScratchBits(const Arm& arm, Side side, const CacheShapes& caches, int64_t length);

// These return the bytes of the fitted parameters, such as rotations, for one layer's keys or
// values, or for a whole arm. That size does not grow with the number of tokens, so bits per value
// leaves it out.
int64_t TableBytes(const Quantizer& quantizer, Side side, const CacheShape& cache);
int64_t TableBytes(const Arm& arm, const CacheShapes& caches);

// Returns the layers in which the arm applies `quantizer` to that side (keys or values). Quantizers
// are compared by address, so `quantizer` must come from QuantizersOf(arm, side).
CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches);

}  // namespace kvlab
