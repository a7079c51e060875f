#pragma once

#include <cstdint>
#include <vector>

#include "client/stats/statistics.h"

// 95% confidence intervals for the mean over many more spans like these. Each covers two intervals.
// A block bootstrap within the spans captures heavy tails, and holds when a few spans agree by
// chance. A jackknife over the spans captures how much they differ from each other.
namespace kvlab {

inline constexpr int64_t kFewestSpans = 2;
inline constexpr int64_t kFewestScored = 64;

// Values by span and then by token. An interval needs kFewestSpans spans. The bootstrap is skipped
// unless all spans have the same length, of at least kFewestScored.
using Series = std::vector<std::vector<double>>;

// The mean of the spans' means.
double MeanOf(const Series& series);

Interval MeanInterval(const Series& series);

// Wilson's interval for a share of answers, each 0 or 1, widened to cover the jackknife.
Interval ShareInterval(const Series& flags);

// Bonett and Price's interval for the paired differences of two such series, widened likewise.
Interval PairedShareInterval(const Series& differences);

// MeanInterval() for KL, in which spans differ by a factor rather than by an offset.
Interval KlInterval(const Series& kl);

// The ratio's interval excludes 1 exactly when the difference's excludes 0.
struct PairedIntervals {
  Interval difference;
  Interval ratio;
};

PairedIntervals PairedKlIntervals(const Series& a, const Series& b);

}  // namespace kvlab
