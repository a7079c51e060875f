#include "client/stats/statistics.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "client/stats/intervals.h"
#include "common/results/figures.h"

namespace kvlab {
namespace {

using SpanList = std::vector<SpanTokens>;

Series SeriesOf(const SpanList& spans, double (*figure)(const TokenFigures&, size_t token)) {
  Series series;
  for (const SpanTokens& span : spans) {
    std::vector<double>& values = series.emplace_back(span.figures.kl.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = figure(span.figures, i);
  }
  return series;
}

double Kl(const TokenFigures& figures, size_t i) { return figures.kl[i]; }
double Top1(const TokenFigures& figures, size_t i) { return figures.top1[i]; }
double Nll(const TokenFigures& figures, size_t i) { return -figures.log_prob[i]; }
double RefNll(const TokenFigures& figures, size_t i) { return -figures.ref_log_prob[i]; }
double AddedNll(const TokenFigures& figures, size_t i) {
  return Nll(figures, i) - RefNll(figures, i);
}

// Returns a metric's mean over the spans. Each span's value comes from the metric's formula in
// Figures(), which the coordinator also uses, so every table of results shows the same mean.
double MeanFigure(const SpanList& spans, double SpanFigures::*member) {
  const Figure& figure = *std::ranges::find(Figures(), member, &Figure::member);
  double sum = 0;
  for (const SpanTokens& span : spans) sum += figure.of(span.figures);
  return sum / static_cast<double>(spans.size());
}

Percentiles PercentilesOf(const Series& series) {
  std::vector<double> sorted;
  for (const auto& span : series) sorted.insert(sorted.end(), span.begin(), span.end());
  std::ranges::sort(sorted);
  Percentiles percentiles;
  for (size_t i = 0; i < kPercentiles.size(); ++i) {
    percentiles.values[i] = QuantileOfSorted(sorted, kPercentiles[i].share);
  }
  return percentiles;
}

// Returns the mean of (a - center_a)(b - center_b). Every span has the same weight, whatever its
// number of tokens.
double MeanProduct(const Series& a, double center_a, const Series& b, double center_b) {
  double sum = 0;
  for (size_t span = 0; span < a.size(); ++span) {
    const double weight =
        static_cast<double>(a.front().size()) / static_cast<double>(a[span].size());
    for (size_t i = 0; i < a[span].size(); ++i) {
      sum += weight * (a[span][i] - center_a) * (b[span][i] - center_b);
    }
  }
  return sum / static_cast<double>(a.size() * a.front().size());
}

std::optional<double> Correlation(const Series& a, const Series& b) {
  const double mean_a = MeanOf(a);
  const double mean_b = MeanOf(b);
  const double variances = MeanProduct(a, mean_a, a, mean_a) * MeanProduct(b, mean_b, b, mean_b);
  if (variances <= 0) return std::nullopt;
  return std::clamp(MeanProduct(a, mean_a, b, mean_b) / std::sqrt(variances), -1.0, 1.0);
}

Interval Clamped(Interval interval, double least, double most) {
  return {std::max(interval.low, least), std::min(interval.high, most)};
}

Interval Top1Interval(const Series& top1, const ArmStatistics& arm) {
  if (arm.top1.value < 1 || arm.kl.At(1) <= 0) return Clamped(MeanInterval(top1), 0, 1);
  // Every token matched, so resampling would show no spread. Use the exact binomial bound instead.
  return {std::pow(0.025, 1 / static_cast<double>(arm.tokens)), 1};
}

Series FlagsOf(const SpanList& spans, bool AnswerFigures::*flag) {
  Series series;
  for (const SpanTokens& span : spans) {
    std::vector<double>& flags = series.emplace_back();
    for (const AnswerFigures& answer : span.figures.answers) flags.push_back(answer.*flag ? 1 : 0);
  }
  return series;
}

Estimate EstimateOf(const Series& series, Interval (*interval)(const Series&)) {
  if (std::ssize(series) < kFewestSpans) return {MeanOf(series)};
  return {MeanOf(series), interval(series)};
}

void PoolAnswers(const SpanList& spans, ArmStatistics& arm) {
  arm.exact = EstimateOf(FlagsOf(spans, &AnswerFigures::exact), ShareInterval);
  arm.ref_exact = EstimateOf(FlagsOf(spans, &AnswerFigures::ref_exact), ShareInterval);
  for (const SpanTokens& span : spans) {
    const auto prompt = static_cast<uint64_t>(span.figures.answers.front().answer.begin);
    const int64_t length =
        span.sample.context > 0 ? span.sample.context : static_cast<int64_t>(std::bit_ceil(prompt));
    for (const auto& [answer, exact, ref_exact] : span.figures.answers) {
      if (!answer.depth) continue;
      DepthBin& bin = arm.by_depth[length].at(
          std::min(static_cast<int>(*answer.depth * kDepthBins), kDepthBins - 1));
      ++bin.answers;
      bin.exact += exact ? 1 : 0;
      bin.ref_exact += ref_exact ? 1 : 0;
    }
  }
}

Estimate PairAnswers(const SpanList& a, const SpanList& b) {
  Series differences = FlagsOf(a, &AnswerFigures::exact);
  const Series others = FlagsOf(b, &AnswerFigures::exact);
  for (size_t span = 0; span < differences.size(); ++span) {
    for (size_t i = 0; i < differences[span].size(); ++i)
      differences[span][i] -= others[span].at(i);
  }
  return EstimateOf(differences, PairedShareInterval);
}

// Removes the spans that are not also in `others`, and sorts the rest.
void KeepShared(SpanList& spans, const SpanList& others) {
  std::erase_if(spans, [&](const SpanTokens& span) {
    return std::ranges::find(others, span.sample, &SpanTokens::sample) == others.end();
  });
  std::ranges::sort(spans, {}, &SpanTokens::sample);
}

}  // namespace

double Percentiles::At(double share) const {
  return values.at(std::ranges::find(kPercentiles, share, &Percentile::share) -
                   kPercentiles.begin());
}

double DeltaP(const TokenFigures& figures, size_t token) {
  return std::exp(-Nll(figures, token)) - std::exp(-RefNll(figures, token));
}

std::string WhyNoInterval(const std::vector<SpanTokens>& spans) {
  const int64_t scored = std::ssize(spans.front().figures.kl);
  if (std::ssize(spans) < kFewestSpans) return "one span is too few to estimate the noise";
  if (!spans.front().figures.answers.empty()) return "";
  if (scored < kFewestScored) {
    return fmt::format("a span has fewer than {} scored tokens", kFewestScored);
  }
  std::vector<int64_t> ends(spans.size());
  std::ranges::transform(spans, ends.begin(),
                         [](const SpanTokens& span) { return span.sample.span_end; });
  std::ranges::sort(ends);
  const auto overlap = [&](int64_t end, int64_t next) { return next - end < scored; };
  if (std::ranges::adjacent_find(ends, overlap) != ends.end()) return "spans share scored tokens";
  return "";
}

ArmStatistics Pool(std::vector<SpanTokens> spans) {
  std::ranges::sort(spans, {}, &SpanTokens::sample);
  const Series kl = SeriesOf(spans, Kl);
  const Series top1 = SeriesOf(spans, Top1);
  const Series delta_p = SeriesOf(spans, DeltaP);
  const Series nll = SeriesOf(spans, Nll);
  const Series ref_nll = SeriesOf(spans, RefNll);
  const Series added_nll = SeriesOf(spans, AddedNll);
  const SpanTokens& first = spans.front();
  ArmStatistics arm{.arm = first.arm,
                    .condition = first.sample.condition(),
                    .spans = std::ssize(spans),
                    .mean_kl = {MeanFigure(spans, &SpanFigures::mean_kl)},
                    .kl = PercentilesOf(kl),
                    .top1 = {MeanFigure(spans, &SpanFigures::top1)},
                    .mean_delta_p = {MeanOf(delta_p)},
                    .rms_delta_p = std::sqrt(MeanProduct(delta_p, 0, delta_p, 0)),
                    .delta_p = PercentilesOf(delta_p),
                    .ppl = std::exp(MeanOf(nll)),
                    .ref_ppl = std::exp(MeanOf(ref_nll)),
                    .ppl_ratio = {std::exp(MeanOf(added_nll))},
                    .nll_correlation = Correlation(nll, ref_nll),
                    .why_no_interval = WhyNoInterval(spans)};
  arm.ln_ppl_ratio = std::log(arm.ppl_ratio.value);
  arm.ppl_difference = arm.ppl - arm.ref_ppl;
  for (const std::vector<double>& span : kl) arm.tokens += std::ssize(span);
  if (!first.figures.answers.empty()) PoolAnswers(spans, arm);
  if (!arm.why_no_interval.empty()) return arm;
  arm.mean_kl.interval = KlInterval(kl);
  arm.top1.interval = Top1Interval(top1, arm);
  arm.mean_delta_p.interval = Clamped(MeanInterval(delta_p), -1, 1);
  const Interval logs = MeanInterval(added_nll);
  arm.ppl_ratio.interval = Interval{std::exp(logs.low), std::exp(logs.high)};
  return arm;
}

std::optional<PairedKl> PairKl(std::vector<SpanTokens> a, std::vector<SpanTokens> b) {
  KeepShared(a, b);
  KeepShared(b, a);
  if (a.empty()) return std::nullopt;
  const Series kl_a = SeriesOf(a, Kl);
  const Series kl_b = SeriesOf(b, Kl);
  const double mean_a = MeanOf(kl_a);
  const double mean_b = MeanOf(kl_b);
  PairedKl paired{.difference = {mean_a - mean_b},
                  .identical = kl_a == kl_b,
                  .why_no_interval = WhyNoInterval(a)};
  if (!a.front().figures.answers.empty()) paired.exact = PairAnswers(a, b);
  if (!paired.why_no_interval.empty()) return paired;
  const PairedIntervals intervals = PairedKlIntervals(kl_a, kl_b);
  paired.difference.interval = intervals.difference;
  if (mean_a > 0 && mean_b > 0) paired.ratio = intervals.ratio;
  return paired;
}

}  // namespace kvlab
