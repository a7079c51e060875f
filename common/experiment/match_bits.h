#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/experiment/arm_bits.h"

// The setting `match_bits` sizes an arm's window of recent high-precision tokens, so that the arm
// takes no more bits than another arm.
namespace kvlab {

// The arm that a `match_bits` names, whether or not it runs. Null if there is none.
const Arm* FindMatchedArm(const Experiment& experiment, const std::string& name);

// The largest `recent`, up to the span's length, at which `quantizer` costs no more than `target`.
// Empty if there is none.
std::optional<int64_t> LargestRecent(Quantizer quantizer, const Quantizer& target, Side side,
                                     const CacheShapes& caches, const SpanSize& span);

// Returns the size of a span with that context length, for counting its bits.
inline SpanSize CountedSpan(const Spans& spans, int64_t context) {
  return {context, context + spans.scored};
}

// `arm` as it runs on such a span: with `recent` in place of `match_bits`. The experiment must have
// passed CheckFitsCaches().
Arm ResolveArm(const Experiment& experiment, Arm arm, const CacheShapes& caches,
               const SpanSize& span);

}  // namespace kvlab
