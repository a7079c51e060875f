#include "client/stats/statistics.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numbers>
#include <random>

#include "client/output/compare.h"
#include "client/output/token_tables.h"
#include "client/stats/intervals.h"

namespace kvlab {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;

constexpr int kTrials = 1000;  // A share near 95% is then known to 0.7 points.
constexpr int kScored = 512;

class Simulation {
 public:
  double Normal() {
    const double radius = std::sqrt(-2 * std::log(Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }

  // Its mean is 1.
  double LogNormal(double sigma) { return std::exp(sigma * Normal() - sigma * sigma / 2); }

  // `series` times a lognormal factor for each span and another for each token, whose logarithm is
  // AR(1). Both have a mean of 1.
  Series Scattered(Series series, double span_sigma, double token_sigma) {
    constexpr double kCorrelation = 0.8;
    for (std::vector<double>& span : series) {
      const double level = LogNormal(span_sigma);
      double state = Normal();
      for (double& value : span) {
        state = kCorrelation * state + std::sqrt(1 - kCorrelation * kCorrelation) * Normal();
        value *= level * std::exp(token_sigma * state - token_sigma * token_sigma / 2);
      }
    }
    return series;
  }

  Series Kl(int spans, double span_sigma) {
    return Scattered(Series(spans, std::vector<double>(kScored, 1)), span_sigma, 1.5);
  }

 private:
  double Uniform() { return std::ldexp(static_cast<double>((bits_() >> 11) + 1), -53); }

  std::mt19937_64 bits_{7};
};

int Covers(Interval interval, double truth) {
  return interval.low <= truth && truth <= interval.high ? 1 : 0;
}

template <typename Function>
Series Mapped(Series series, Function function) {
  for (auto& span : series) std::ranges::transform(span, span.begin(), function);
  return series;
}

Interval IfTokensWereIndependent(const Series& series) {
  const double mean = MeanOf(series);
  const double variance = MeanOf(Mapped(series, [&](double x) { return (x - mean) * (x - mean); }));
  const double margin = 1.96 * std::sqrt(variance / static_cast<double>(series.size() * kScored));
  return {mean - margin, mean + margin};
}

struct Design {
  int spans;
  double span_sigma;  // 0.6 is the scatter of the spans' KL in the E22I report.
};

constexpr Design kDesigns[] = {{2, 0.6}, {6, 0.6}, {12, 0.6}, {6, 0}};

TEST(Intervals, CoverTheMeanOfCorrelatedTokensWhereANaiveOneDoesNot) {
  for (const auto [spans, span_sigma] : kDesigns) {
    Simulation simulation;
    // A token keeps its top-1 where ln KL, which is normal, is a standard deviation above its mean
    // at most.
    const double variance = span_sigma * span_sigma + 1.5 * 1.5;
    const double limit = std::exp(std::sqrt(variance) - variance / 2);
    int kl_covered = 0;
    int top1_covered = 0;
    int naive_covered = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const Series kl = simulation.Kl(spans, span_sigma);
      const Series top1 = Mapped(kl, [&](double x) { return x < limit ? 1.0 : 0.0; });
      kl_covered += Covers(KlInterval(kl), 1);
      top1_covered += Covers(MeanInterval(top1), 0.841345);
      naive_covered += Covers(IfTokensWereIndependent(kl), 1);
    }
    std::printf("%d spans, sigma %g: of %d, KL %d, top-1 %d, naive %d\n", spans, span_sigma,
                kTrials, kl_covered, top1_covered, naive_covered);
    EXPECT_THAT(kl_covered, AllOf(Ge(920), Le(985)));
    EXPECT_THAT(top1_covered, AllOf(Ge(920), Le(990)));
    EXPECT_LT(naive_covered, 700);
  }
}

// Two arms share the text's difficulty, and each has its own rounding.
TEST(Intervals, ThePairedTestRarelyCriesWolfAndFindsARealDifference) {
  for (const auto [spans, span_sigma] : kDesigns) {
    Simulation simulation;
    const double rounding = span_sigma > 0 ? 0.07 : 0;  // Two arms then differ by 10%.
    int alarms = 0;
    int naive_alarms = 0;
    int found = 0;
    int covered = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const Series text = simulation.Kl(spans, span_sigma);
      Series a = simulation.Scattered(text, rounding, 0.3);
      const Series b = simulation.Scattered(text, rounding, 0.3);
      alarms += 1 - Covers(PairedKlIntervals(a, b).difference, 0);
      const PairedIntervals worse =
          PairedKlIntervals(Mapped(a, [](double x) { return 1.3 * x; }), b);
      found += worse.difference.low > 0 ? 1 : 0;
      covered += Covers(worse.difference, 0.3);
      ASSERT_EQ(Covers(worse.difference, 0), Covers(worse.ratio, 1));
      for (size_t i = 0; i < a.size(); ++i) {
        std::ranges::transform(a[i], b[i], a[i].begin(), std::minus{});
      }
      naive_alarms += 1 - Covers(IfTokensWereIndependent(a), 0);
    }
    std::printf("%d spans, sigma %g: of %d, alarms %d, naive %d; at 1.3x found %d, covered %d\n",
                spans, span_sigma, kTrials, alarms, naive_alarms, found, covered);
    EXPECT_LE(alarms, 70);
    EXPECT_GT(naive_alarms, 200);
    EXPECT_GE(covered, 920);
    if (spans >= 6) {
      EXPECT_GE(found, 800);
    }
  }
}

std::vector<SpanTokens> SpansOf(const Series& kl, int64_t stride = kScored) {
  std::vector<SpanTokens> spans;
  for (const std::vector<double>& span : kl) {
    const std::vector<float> log_prob(span.size(), -1);
    spans.push_back({.sample = {8, {}, 1000 + stride * std::ssize(spans)},
                     .figures = {{span.begin(), span.end()},
                                 log_prob,
                                 log_prob,
                                 std::vector<uint8_t>(span.size(), 1)}});
  }
  return spans;
}

TEST(Intervals, AreTheSameInAnyOrderOfSpans) {
  const std::vector<SpanTokens> spans = SpansOf(Simulation().Kl(6, 0));
  const Interval forward = Pool(spans).mean_kl.interval.value();
  EXPECT_THAT(Pool({spans.rbegin(), spans.rend()}).mean_kl.interval.value(),
              testing::FieldsAre(forward.low, forward.high));
}

TEST(Intervals, DoNotShrinkToNothingWhenSpansAgreeOrNoTokenMisses) {
  const Series one = Simulation().Kl(1, 0);
  const ArmStatistics arm = Pool(SpansOf({one[0], one[0]}));
  EXPECT_LT(arm.mean_kl.interval.value().low, 0.9 * arm.mean_kl.value);
  EXPECT_NEAR(arm.top1.interval.value().low, 1 - 3.69 / (2 * kScored), 1e-4);
  EXPECT_EQ(arm.nll_correlation, std::nullopt);
}

TEST(Intervals, NeedTwoSeparateSpansThatAreLongEnough) {
  const Series kl = Simulation().Kl(2, 0);
  EXPECT_EQ(WhyNoInterval(SpansOf(kl)), "");
  EXPECT_THAT(WhyNoInterval(SpansOf(kl, kScored - 1)), HasSubstr("share"));
  EXPECT_THAT(WhyNoInterval(SpansOf(Series(9, std::vector<double>(63)))), HasSubstr("than 64"));
  EXPECT_FALSE(Pool(SpansOf({{0.5}})).mean_kl.interval);
  EXPECT_FALSE(PairKl(SpansOf(kl), SpansOf({kl[1]})).value().difference.interval);
}

TEST(Intervals, OneRuinedTokenIsNotADifference) {
  const Series b = Simulation().Kl(6, 0.6);
  Series a = b;
  a[2][100] = 1e6;
  EXPECT_FALSE(PairKl(SpansOf(a), SpansOf(b)).value().larger_than_noise());
}

TEST(Intervals, CompareSaysWhetherADifferenceIsNoise) {
  const auto compared = [](const Series& a, const Series& b) {
    Report report{.experiment = {.spans = {{8}, kScored}, .arms = {{"a"}, {"b"}}}};
    for (const SpanTokens& span : SpansOf(a)) {
      report.experiment.spans.ends.push_back(span.sample.span_end);
      for (const char* arm : {"a", "b"}) report.spans.push_back({arm, span.sample});
    }
    return RenderComparison({report, "a", SpansOf(a)}, {report, "b", SpansOf(b)}, Format::kTable)
        .data;
  };
  const Series kl = Simulation().Kl(3, 0.6);
  const Series none = Mapped(kl, [](double /*x*/) { return 0.0; });
  EXPECT_THAT(compared(kl, Mapped(kl, [](double x) { return 2 * x; })),
              HasSubstr("ratio 0.50x to 0.50x): larger than noise, and a is better"));
  EXPECT_THAT(compared(kl, none), HasSubstr("larger than noise, and b is better"));
  EXPECT_THAT(compared(kl, {kl[1], kl[2], kl[0]}), HasSubstr("): not larger than noise"));
  EXPECT_THAT(compared(none, none), HasSubstr("no difference"));
  EXPECT_THAT(compared({kl[0]}, {kl[1]}), HasSubstr("with no interval: one span"));
}

TEST(TokenText, IsOneVisibleLineWhateverItsBytes) {
  EXPECT_EQ(Visible(" é\\n\n\t\x1b[2J"), R"( é\\n\n\t\x1b[2J)");
  EXPECT_EQ(Visible(std::string("\0\xa9z\xe2\x82", 5)), R"(\x00\xa9z\xe2\x82)");
  EXPECT_EQ(Visible("\xe2\x80\x8f\xe2\x80\xa8\xc2\x9b"), R"(\xe2\x80\x8f\xe2\x80\xa8\xc2\x9b)");
}

// Samples differ in how hard they are, and an arm loses a share of the reference's answers.
TEST(ShareIntervals, CoverTheTruthWithFewSamplesAndRareMisses) {
  for (const auto& [samples, answers] : {std::pair(4, 16), {40, 1}}) {
    Simulation draws;
    int covered = 0;
    int paired = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      Series flags(samples);
      Series losses(samples);
      for (int sample = 0; sample < samples; ++sample) {
        const double level = draws.Normal();
        for (int i = 0; i < answers; ++i) {
          const double score = 0.4 * level + std::sqrt(0.84) * draws.Normal();
          flags[sample].push_back(score < 1.645 ? 1 : 0);
          losses[sample].push_back(score > 2.054 ? -1 : 0);
        }
      }
      const Interval share = ShareInterval(flags);
      const Interval loss = PairedShareInterval(losses);
      covered += share.low <= 0.95 && 0.95 <= share.high ? 1 : 0;
      paired += loss.low <= -0.02 && -0.02 <= loss.high ? 1 : 0;
    }
    EXPECT_GE(std::min(covered, paired), 0.93 * kTrials) << samples;
  }
  const Interval all = ShareInterval(Series(10, {1.0}));
  EXPECT_NEAR(all.low, 0.7225, 1e-4);
  EXPECT_LT(PairedShareInterval(Series(20, {-1.0})).high, -0.7);
}

}  // namespace
}  // namespace kvlab
