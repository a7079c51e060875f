#include "server/coordinator/outcome_checks.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <numeric>

#include "common/base/npy.h"
#include "common/base/spelling.h"
#include "common/experiment/checks.h"
#include "common/experiment/quantizer_checks.h"
#include "common/results/figures.h"

namespace kvlab {
namespace {

void Require(bool holds, std::string_view fault) {
  if (!holds) Fail(ErrorKind::kInternal, "the worker's result {}", fault);
}

template <typename Values = std::initializer_list<double>>
void RequireFinite(const Values& values, std::string_view what) {
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    Fail(ErrorKind::kInternal, "the worker's result has a NaN or infinity in {}", what);
  }
}

void Check(const Usage& usage) {
  RequireFinite({usage.seconds, usage.reference_seconds}, "its times");
}

void CheckSamples(const Prepared& prepared, const Experiment& experiment) {
  const Spans& spans = experiment.spans;
  std::vector<SampleLabel> labels = LabelsOf(spans);
  std::ranges::sort(labels);
  Require(std::ranges::equal(prepared.samples, labels, {}, &Sample::label),
          "does not have the experiment's samples");
  for (const Sample& sample : prepared.samples) {
    const std::vector<SamplePart>& parts = sample.parts;
    int64_t unscored = 0;  // Counts the sample's tokens before its first scored token.
    bool scoring = false;
    for (const SamplePart& part : parts) {
      Require(0 <= part.begin && part.begin <= part.end && part.end <= std::ssize(prepared.tokens),
              "has too few tokens for the spans");
      Require(&part == &parts.back() ? part.scored : !part.scored || experiment.has_answers(),
              "scores the wrong parts of a sample");
      Require(!part.scored || part.begin < part.end, "has an empty answer");
      scoring = scoring || part.scored;
      if (!scoring) unscored += part.end - part.begin;
    }
    const int64_t context = sample.context();
    Require(scoring && context > 0 && context <= unscored && sample.length() <= kMaxSpanTokens &&
                (context == sample.label.context || sample.label.context == 0) &&
                (experiment.has_answers() || sample.length() == context + spans.scored),
            "has a sample of the wrong length");
  }
}

void Check(const Prepared& prepared, const Experiment& experiment) {
  const auto has_heads = [](const CacheShape& cache) {
    return std::min({cache.heads, cache.key_dim, cache.value_dim}) > 0;
  };
  Require(!prepared.caches.empty() && std::ranges::all_of(prepared.caches, has_heads),
          "has no attention heads");
  CheckSamples(prepared, experiment);
  Require(prepared.offsets.size() == prepared.tokens.size() + 1, "lacks an offset for each token");
  for (const FailedFit& fit : prepared.failed_fits) {
    Require(std::ranges::count(experiment.arms, fit.arm, &Arm::name) > 0,
            "has a failed fit of an unknown arm");
  }
  for (const Table& table : prepared.tables) {
    if (!table.npy.empty()) {
      Require(table.shape.empty() && table.values.empty(), "has a table in two forms");
      Require(IsNpyFile(table.npy), "has a table that is not a .npy file");
      continue;
    }
    // The size is computed in floating point, so that no shape can overflow it.
    const double size =
        std::accumulate(table.shape.begin(), table.shape.end(), 1.0, std::multiplies{});
    Require(size == static_cast<double>(table.values.size()), "has a table of the wrong size");
    RequireFinite(table.values, "a fitted table");
  }
  CheckFitsCaches(experiment, prepared.caches);
}

void Check(const BatchResult& batch, const Experiment& experiment) {
  Require(!batch.results.empty(), "is empty");
  const ArmResult& result = batch.results.front();
  const TokenFigures& tokens = result.tokens;
  Require(tokens.answers.empty() != experiment.has_answers(), "has missing or unexpected answers");
  int64_t scored = experiment.spans.scored;
  int64_t end = 1;
  for (const auto& [answer, exact, ref_exact] : tokens.answers) {
    const double depth = answer.depth.value_or(0);
    Require(end <= answer.begin && answer.begin < answer.end && answer.end <= kMaxSpanTokens &&
                depth >= 0 && depth <= 1,
            "has an answer at an invalid position");
    end = answer.end;
    scored += answer.end - answer.begin;
  }
  for (const int64_t size : {std::ssize(tokens.kl), std::ssize(tokens.log_prob),
                             std::ssize(tokens.ref_log_prob), std::ssize(tokens.top1)}) {
    Require(size == scored, fmt::format("has figures for {} tokens, not {}", size, scored));
  }
  RequireFinite(tokens.kl, "its KL");
  RequireFinite(tokens.log_prob, "its log-probabilities");
  RequireFinite(tokens.ref_log_prob, "the reference's log-probabilities");
  Require(std::ranges::max(tokens.top1) <= 1, "has a top-1 flag that is neither 0 nor 1");
  for (const Figure& figure : Figures()) {
    if (const double value = figure.of(tokens); !std::isnan(value))
      RequireFinite({value}, figure.name);
  }
  RequireFinite(
      {result.key_bits, result.value_bits, result.reading_bits, result.reading_value_bits},
      "its bits");
  // Zero bits are valid only with a Python script, which may drop every token from the cache.
  const double least = std::min(result.key_bits, result.value_bits);
  Require(experiment.scripts.empty() ? least > 0 : least >= 0, "has no bits per value");
  for (const LayerError& error : result.layers) {
    RequireFinite({error.keys, error.values}, fmt::format("the errors of layer {}", error.layer));
  }
  Check(result.usage);
}

void Check(const ProbeResult& result, const Experiment& experiment) {
  int64_t expected = 0;
  for (const std::string& name :
       experiment.is_survey() ? NamesOf(experiment.arms) : NamesOf(experiment.probes)) {
    const int64_t figures = std::ranges::count(result.figures, name, &ProbeFigure::probe);
    Require(figures > 0, fmt::format("has no figure of the probe {}", name));
    expected += figures;
  }
  Require(expected == std::ssize(result.figures), "has a figure of an unknown probe");
  for (const ProbeFigure& figure : result.figures) {
    RequireFinite({figure.value}, fmt::format("{} at layer {}", figure.probe, figure.layer));
  }
  Check(result.usage);
}

template <typename Result>
const Result& As(const Outcome& outcome) {
  Require(std::holds_alternative<Result>(outcome), "is for another kind of job");
  return std::get<Result>(outcome);
}

}  // namespace

void CheckOutcome(const Outcome& outcome, JobKind kind, const Experiment& experiment) {
  if (std::holds_alternative<Failure>(outcome)) return;
  if (kind == JobKind::kPrepare) return Check(As<Prepared>(outcome), experiment);
  if (kind == JobKind::kArm) return Check(As<BatchResult>(outcome), experiment);
  if (kind == JobKind::kProbes) return Check(As<ProbeResult>(outcome), experiment);
  if (kind == JobKind::kDump) return Require(As<DumpResult>(outcome).bytes > 0, "is empty");
  const auto& noise = As<NoiseResult>(outcome);
  RequireFinite({noise.tile_kl, noise.precision_kl.value_or(0)}, "its KL");
}

}  // namespace kvlab
