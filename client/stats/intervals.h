#pragma once

#include <cstdint>
#include <vector>

#include "client/stats/statistics.h"

// 95% confidence intervals for the mean over many more spans like these. Each is wide enough to
// contain two others. One is a block bootstrap within the spans, which captures heavy tails and
// holds when a few spans agree by chance. The other, a jackknife, captures how the spans differ.
namespace kvlab {

inline constexpr int64_t kFewestSpans = 2;
inline constexpr int64_t kFewestScored = 64;

// Values by span and then by token. An interval needs kFewestSpans spans. The bootstrap is skipped
// unless all spans have the same length, of at least kFewestScored.
using Series = std::vector<std::vector<double>>;

// Returns the mean of the spans' means.
double MeanOf(const Series& series);

Interval MeanInterval(const Series& series);

// Returns Wilson's interval for a share of answers, each 0 or 1, widened to cover the jackknife.
Interval ShareInterval(const Series& flags);

// Returns Bonett and Price's interval for paired differences of 0-or-1 answers, widened likewise.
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
