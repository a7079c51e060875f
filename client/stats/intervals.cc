#include "client/stats/intervals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/base/split_mix.h"

namespace kvlab {
namespace {

using Values = std::vector<double>;

constexpr int kReplicates = 1999;
constexpr int kTail = (kReplicates + 1) / 40;  // The number of resamples in a 2.5% tail.
constexpr double kNormal = 1.95996;            // The standard normal's 97.5th percentile.
constexpr uint64_t kSeed = 1;
constexpr double kLeastKl = 1e-12;  // A floor on KL, so that a KL of 0 has a logarithm.

// Random indices that are the same on every platform, unlike the standard library's.
class Draws {
 public:
  uint64_t Below(uint64_t count) {
    const uint64_t bits = SplitMix64(state_);
    state_ += kSplitMixStep;
    return ((bits >> 32) * count) >> 32;
  }

 private:
  uint64_t state_ = kSeed;
};

double Mean(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double LogKl(double kl) { return std::log(std::max(kl, kLeastKl)); }

// Returns the 97.5th percentile of Student's t, from a table or else a series expansion.
double StudentT(size_t degrees) {
  constexpr std::array kTable{12.7062, 4.3027, 3.1824, 2.7764, 2.5706,
                              2.4469,  2.3646, 2.3060, 2.2622, 2.2281};
  if (degrees <= kTable.size()) return kTable.at(degrees - 1);
  const auto n = static_cast<double>(degrees);
  return kNormal + (2.3723 + (2.8225 + 2.5558 / n) / n) / n;
}

// Resamples blocks of consecutive tokens within each span, and returns the mean of each resample.
// The seed is fixed, so two series of the same shape draw the same blocks and can be paired. If the
// spans differ in length or have fewer than kFewestScored tokens, nothing is resampled, and every
// returned value is the series' own mean.
Values BlockResamples(const Series& series) {
  const size_t length = series.front().size();
  const auto unlike = [&](const Values& span) { return span.size() != length; };
  if (length < kFewestScored || std::ranges::any_of(series, unlike)) {
    return Values(kReplicates, MeanOf(series));  // NOLINT(modernize-return-braced-init-list)
  }
  const auto blocks = static_cast<size_t>(std::sqrt(static_cast<double>(length)) / 2);
  // Drawing one block fewer than there are makes the variance unbiased.
  const size_t drawn = blocks - 1;
  const double weight =
      static_cast<double>(blocks) / static_cast<double>(drawn * length * series.size());
  Values means(kReplicates, MeanOf(series));
  Draws draws;
  for (const Values& span : series) {
    const double level = Mean(span);
    Values excess(blocks);
    for (size_t i = 0; i < length; ++i) excess[i * blocks / length] += span[i] - level;
    for (double& mean : means) {
      double sum = 0;
      for (size_t i = 0; i < drawn; ++i) sum += excess[draws.Below(blocks)];
      mean += weight * sum;
    }
  }
  return means;
}

Interval Middle95(Values resamples) {
  std::ranges::sort(resamples);
  return {resamples[kTail - 1], resamples[kReplicates - kTail]};
}

// Returns the mean with each span left out in turn.
Values LeavingOneOut(const Series& series) {
  Values means;
  for (const Values& span : series) means.push_back(Mean(span));
  const double sum = std::accumulate(means.begin(), means.end(), 0.0);
  for (double& mean : means) mean = (sum - mean) / static_cast<double>(series.size() - 1);
  return means;
}

// Returns half the width of a 95% jackknife interval. `without[i]` is the statistic without span i.
double JackknifeMargin(const Values& without) {
  const double mean = Mean(without);
  double squares = 0;
  for (const double value : without) squares += (value - mean) * (value - mean);
  const auto spans = static_cast<double>(without.size());
  return StudentT(without.size() - 1) * std::sqrt(squares * (spans - 1) / spans);
}

template <typename Function>
Values Combined(Values a, const Values& b, Function function) {
  std::ranges::transform(a, b, a.begin(), function);
  return a;
}

Interval Hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval OverSpans(const Series& series) {
  const double mean = MeanOf(series);
  const double margin = JackknifeMargin(LeavingOneOut(series));
  return {mean - margin, mean + margin};
}

Interval Bounded(Interval shares, double least) {
  return {std::max(shares.low, least), std::min(shares.high, 1.0)};
}

// Returns how many independent values would have a mean with the same variance as MeanOf().
double EffectiveCount(const Series& series) {
  double sum = 0;
  for (const Values& span : series) sum += 1 / static_cast<double>(span.size());
  return static_cast<double>(series.size() * series.size()) / sum;
}

// Returns the interval of a - b for two mean KLs a and b. `level` is (a + b) / 2, and `log_ratio`
// is ln(a / b). `level_margin` and `margin` are the half-widths of the intervals of ln(level) and
// of `log_ratio`. Since a - b = 2 * level * tanh(log_ratio / 2), the two factors' relative errors
// are added in quadrature. Only the error of `log_ratio` can change the sign.
Interval DifferenceOverSpans(double level, double level_margin, double log_ratio, double margin) {
  const auto gap = [&](double shift) {
    return 2 * level * std::tanh((std::abs(log_ratio) + shift) / 2);
  };
  const double middle = gap(0);
  Interval size{gap(-margin), gap(margin)};
  if (size.low > 0) {
    size.low = middle / std::exp(std::hypot(std::log(middle / size.low), level_margin));
  }
  if (middle > 0) {
    size.high = middle * std::exp(std::hypot(std::log(size.high / middle), level_margin));
  }
  return log_ratio >= 0 ? size : Interval{-size.high, -size.low};
}

}  // namespace

double MeanOf(const Series& series) {
  double sum = 0;
  for (const Values& span : series) sum += Mean(span);
  return sum / static_cast<double>(series.size());
}

Interval MeanInterval(const Series& series) {
  return Hull(Middle95(BlockResamples(series)), OverSpans(series));
}

Interval ShareInterval(const Series& flags) {
  const double count = EffectiveCount(flags);
  const double share = MeanOf(flags);
  const double weight = kNormal * kNormal / count;
  const double middle = (share + weight / 2) / (1 + weight);
  const double margin = std::sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight);
  return Bounded(Hull({middle - margin, middle + margin}, OverSpans(flags)), 0);
}

Interval PairedShareInterval(const Series& differences) {
  const double count = EffectiveCount(differences);
  Series sizes = differences;
  for (Values& sample : sizes) {
    for (double& difference : sample) difference = std::abs(difference);
  }
  const double unlike = (MeanOf(sizes) * count + 2) / (count + 2);
  const double middle = MeanOf(differences) * count / (count + 2);
  const double margin = kNormal * std::sqrt((unlike - middle * middle) / (count + 2));
  return Bounded(Hull({middle - margin, middle + margin}, OverSpans(differences)), -1);
}

Interval KlInterval(const Series& kl) {
  const double mean = MeanOf(kl);
  if (mean <= kLeastKl) return MeanInterval(kl);
  Values without = LeavingOneOut(kl);
  std::ranges::transform(without, without.begin(), LogKl);
  const double factor = std::exp(JackknifeMargin(without));
  const Interval both = Hull(Middle95(BlockResamples(kl)), {mean / factor, mean * factor});
  return {std::max(both.low, 0.0), both.high};
}

PairedIntervals PairedKlIntervals(const Series& a, const Series& b) {
  const auto log_ratio_of = [](double x, double y) { return LogKl(x) - LogKl(y); };
  const auto log_level_of = [](double x, double y) { return LogKl((x + y) / 2); };
  const double mean_a = MeanOf(a);
  const double mean_b = MeanOf(b);
  const double log_ratio = log_ratio_of(mean_a, mean_b);

  const Values without_a = LeavingOneOut(a);
  const Values without_b = LeavingOneOut(b);
  const double margin = JackknifeMargin(Combined(without_a, without_b, log_ratio_of));
  const double level_margin = JackknifeMargin(Combined(without_a, without_b, log_level_of));
  const Interval over_spans =
      DifferenceOverSpans(std::exp(log_level_of(mean_a, mean_b)), level_margin, log_ratio, margin);

  const Values resamples_a = BlockResamples(a);
  const Values resamples_b = BlockResamples(b);
  const Interval over_blocks =
      Middle95(Combined(resamples_a, resamples_b, [](double x, double y) { return x - y; }));
  const Interval logs = Hull(Middle95(Combined(resamples_a, resamples_b, log_ratio_of)),
                             {log_ratio - margin, log_ratio + margin});
  return {Hull(over_blocks, over_spans), {std::exp(logs.low), std::exp(logs.high)}};
}

}  // namespace kvlab
