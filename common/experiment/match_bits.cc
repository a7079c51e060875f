#include "common/experiment/match_bits.h"

#include <algorithm>

namespace kvlab {
namespace {

// Equal costs that are summed in different ways differ by about 1e-15. One more bit in the longest
// span, at a head size of 1,024, is 2e-10.
constexpr double kRoundingSlack = 1e-12;

}  // namespace

const Arm* FindMatchedArm(const Experiment& experiment, const std::string& name) {
  for (const std::vector<Arm>* arms : {&experiment.arms, &experiment.matched_arms}) {
    const auto found = std::ranges::find(*arms, name, &Arm::name);
    if (found != arms->end()) return &*found;
  }
  return nullptr;
}

std::optional<int64_t> LargestRecent(Quantizer quantizer, const Quantizer& target, Side side,
                                     const CacheShapes& caches, const SpanSize& span) {
  const int64_t length = span.length;
  const double budget = MatchedBits(target, side, caches, span) + kRoundingSlack;
  const auto fits = [&](int64_t recent) {
    quantizer.keep.recent = recent;
    return MatchedBits(quantizer, side, caches, span) <= budget;
  };
  // Bits are monotonic in `recent`. They fall if the high copy is the cheaper one.
  if (fits(length)) return length;
  if (!fits(0)) return std::nullopt;
  int64_t within = 0;
  for (int64_t beyond = length; beyond - within > 1;) {
    const int64_t middle = (within + beyond) / 2;
    (fits(middle) ? within : beyond) = middle;
  }
  return within;
}

Arm ResolveArm(const Experiment& experiment, Arm arm, const CacheShapes& caches,
               const SpanSize& span) {
  for (const Side side : {Side::kKeys, Side::kValues}) {
    Quantizer& quantizer = side == Side::kKeys ? arm.keys : arm.values;
    Keep& keep = quantizer.keep;
    if (keep.match_bits.empty()) continue;
    const Quantizer& target = FindMatchedArm(experiment, keep.match_bits)->side(side);
    keep.recent = LargestRecent(quantizer, target, side, caches, span).value();
    keep.match_bits.clear();
  }
  return arm;
}

}  // namespace kvlab
