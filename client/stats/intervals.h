#pragma once

#include <cstdint>
#include <vector>

#include "client/stats/statistics.h"

// 95% confidence intervals for the mean that many more spans of the same kind would give. Two
// methods are used, and the result covers both of their intervals. A jackknife over spans captures
// how spans differ. A block bootstrap within spans captures rare tokens with very large values.
namespace kvlab {

inline constexpr int64_t kFewestSpans = 2;
inline constexpr int64_t kFewestScored = 64;

// A metric's values, as [span][token]. An interval needs at least kFewestSpans spans. The bootstrap
// is used only if all spans have the same number of tokens, and at least kFewestScored.
using Series = std::vector<std::vector<double>>;

// Returns the mean of the spans' means.
double MeanOf(const Series& series);

Interval MeanInterval(const Series& series);

// Returns an interval for the mean of 0-or-1 values. It is Wilson's interval, widened if necessary
// to contain the jackknife interval, which comes from leaving out one span at a time.
Interval ShareInterval(const Series& flags);

// Like ShareInterval(), for paired differences of 0-or-1 values. It uses Bonett and Price's method.
Interval PairedShareInterval(const Series& differences);

// Like MeanInterval(), but the jackknife uses a log scale, because one span's KL can be several
// times another's.
Interval KlInterval(const Series& kl);

// Intervals for comparing two arms' KLs. `ratio` excludes 1 exactly when `difference` excludes 0.
struct PairedIntervals {
  Interval difference;
  Interval ratio;
};

PairedIntervals PairedKlIntervals(const Series& a, const Series& b);

}  // namespace kvlab
