#pragma once

#include <cstdint>
#include <vector>

#include "client/stats/statistics.h"

// 95% intervals for the mean that more spans like these would come to. Each is a block bootstrap
// within the spans, widened to a jackknife over them: the first sees heavy tails and holds when a
// few spans agree by chance, the second sees that spans differ in level.
namespace kvlab {

inline constexpr int64_t kFewestSpans = 2;
inline constexpr int64_t kFewestScored = 64;

// [span][token], with at least kFewestSpans spans. The bootstrap is left out unless they have one
// length, of at least kFewestScored.
using Series = std::vector<std::vector<double>>;

// Of any series that is not empty.
double MeanOf(const Series& series);

Interval MeanInterval(const Series& series);

// Of [sample][answer], each 0 or 1: Wilson's, widened to the jackknife.
Interval ShareInterval(const Series& flags);

// Of the differences of two such series: Bonett and Price's, widened likewise.
Interval PairedShareInterval(const Series& differences);

// MeanInterval() for KL, in which spans differ by a factor rather than by an offset.
Interval KlInterval(const Series& kl);

// The ratio's leaves out 1 exactly when the difference's leaves out 0.
struct PairedIntervals {
  Interval difference;
  Interval ratio;
};

PairedIntervals PairedKlIntervals(const Series& a, const Series& b);

}  // namespace kvlab
