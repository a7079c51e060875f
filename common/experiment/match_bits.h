#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/experiment/arm_bits.h"

// The setting `match_bits` sizes the window of recent high-precision tokens in an arm's keys or
// values, so that they take no more bits than another arm's keys or values.
namespace kvlab {

// Returns the arm `name`, or null. It also searches `matched_arms`, the arms that --arms left out
// but whose size another arm's `match_bits` needs.
const Arm* FindMatchedArm(const Experiment& experiment, const std::string& name);

// Returns the longest window of recent tokens (`keep.recent`) with which `quantizer` takes no more
// bits than `target`, up to the span's length. Returns nothing if even a window of 0 is too large.
std::optional<int64_t> LargestRecent(Quantizer quantizer, const Quantizer& target, Side side,
                                     const CacheShapes& caches, const SpanSize& span);

inline SpanSize CountedSpan(const Spans& spans, int64_t context) {
  return {context, context + spans.scored};
}

// Returns `arm` with each `match_bits` replaced by the `keep.recent` that it gives for this span.
// The experiment must have passed CheckFitsCaches().
Arm ResolveArm(const Experiment& experiment, Arm arm, const CacheShapes& caches,
               const SpanSize& span);

}  // namespace kvlab
