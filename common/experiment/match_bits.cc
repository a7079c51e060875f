#include "common/experiment/match_bits.h"

#include <algorithm>
#include <ranges>

namespace kvlab {
namespace {

// The tolerance for comparing two sizes in bits per value. It is above their rounding error (about
// 1e-15), and below the smallest real difference (about 2e-10, for one bit in the largest cache).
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
  // The size is monotonic in `recent`, so a binary search works. It normally grows. If it shrinks,
  // because recent tokens get fewer bits than old ones, the first two tests settle the answer.
  if (fits(length)) return length;
  if (!fits(0)) return std::nullopt;
  return *std::ranges::partition_point(std::views::iota(int64_t{1}, length + 1), fits) - 1;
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
