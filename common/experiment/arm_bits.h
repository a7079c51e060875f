#pragma once

#include <optional>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"
#include "common/quantizer/bits.h"

namespace kvlab {

// ExpectedBits() of one side over all the layers' values, if they all have that quantizer.
double ExpectedBits(const Quantizer& quantizer, Side side, const CacheShapes& caches,
                    const SpanSize& span);

// The same for an arm, whose rules and `match_bits` must be resolved. Empty if a script codes a
// layer.
std::optional<double> ExpectedArmBits(const Arm& arm, Side side, const CacheShapes& caches,
                                      const SpanSize& span);

// The layers in which `quantizer`, which is one of QuantizersOf() the arm, codes that side.
CacheShapes CachesCodedBy(const Quantizer& quantizer, const Arm& arm, Side side,
                          CacheShapes caches);

}  // namespace kvlab
