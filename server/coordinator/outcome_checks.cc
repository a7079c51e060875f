#include "server/coordinator/outcome_checks.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <numeric>

#include "common/base/npy.h"
#include "common/experiment/checks.h"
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

void CheckSamples(const Prepared& prepared, const Spans& spans) {
  const std::vector<Sample> samples =
      prepared.samples.empty() ? CutSamples(spans) : prepared.samples;
  std::vector<SampleLabel> labels = LabelsOf(spans);
  std::ranges::sort(labels);
  Require(std::ranges::equal(samples, labels, {}, &Sample::label),
          "has other samples than the experiment");
  for (const auto& [label, parts] : samples) {
    int64_t length = 0;
    for (const SamplePart& part : parts) {
      Require(0 <= part.begin && part.begin <= part.end && part.end <= std::ssize(prepared.tokens),
              "has too few tokens for the spans");
      Require(part.scored == (&part == &parts.back()), "scores other than a sample's last part");
      length += part.end - part.begin;
    }
    Require(length == label.context + spans.scored &&
                parts.back().end - parts.back().begin == spans.scored,
            "has a sample of the wrong length");
  }
}

void Check(const Prepared& prepared, const Experiment& experiment) {
  const auto has_heads = [](const CacheShape& cache) {
    return std::min({cache.heads, cache.key_dim, cache.value_dim}) > 0;
  };
  Require(!prepared.caches.empty() && std::ranges::all_of(prepared.caches, has_heads),
          "has no attention heads");
  CheckSamples(prepared, experiment.spans);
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
    // In floating point, where no shape can overflow.
    const double size =
        std::accumulate(table.shape.begin(), table.shape.end(), 1.0, std::multiplies{});
    Require(size == static_cast<double>(table.values.size()), "has a table unlike its shape");
    RequireFinite(table.values, "a fitted table");
  }
  CheckFitsCaches(experiment, prepared.caches);
}

void Check(const ArmResult& result, const Experiment& experiment) {
  const TokenFigures& tokens = result.tokens;
  for (const int64_t size : {std::ssize(tokens.kl), std::ssize(tokens.log_prob),
                             std::ssize(tokens.ref_log_prob), std::ssize(tokens.top1)}) {
    Require(size == experiment.spans.scored,
            fmt::format("has figures for {} tokens, not {}", size, experiment.spans.scored));
  }
  RequireFinite(tokens.kl, "its KL");
  RequireFinite(tokens.log_prob, "its log-probabilities");
  RequireFinite(tokens.ref_log_prob, "the reference's log-probabilities");
  Require(std::ranges::max(tokens.top1) <= 1, "has a top-1 flag that is neither 0 nor 1");
  for (const Figure& figure : Figures()) RequireFinite({figure.of(tokens)}, figure.name);
  RequireFinite({result.key_bits, result.value_bits}, "its bits");
  // A script that drops every token stores nothing.
  const double least = std::min(result.key_bits, result.value_bits);
  Require(experiment.scripts.empty() ? least > 0 : least >= 0, "has no bits per value");
  for (const LayerError& error : result.layers) {
    RequireFinite({error.keys, error.values}, fmt::format("the errors of layer {}", error.layer));
  }
  Check(result.usage);
}

void Check(const ProbeResult& result, const Experiment& experiment) {
  int64_t expected = 0;
  for (const Probe& probe : experiment.probes) {
    const int64_t figures = std::ranges::count(result.figures, probe.name, &ProbeFigure::probe);
    Require(figures > 0, fmt::format("has no figure of the probe {}", probe.name));
    expected += figures;
  }
  Require(expected == std::ssize(result.figures), "has a figure of an unknown probe");
  for (const ProbeFigure& figure : result.figures) {
    RequireFinite({figure.value}, fmt::format("{} at layer {}", figure.probe, figure.layer));
  }
  Check(result.usage);
}

}  // namespace

void CheckOutcome(const Outcome& outcome, JobKind kind, const Experiment& experiment) {
  if (outcome.failure) return;
  if (kind == JobKind::kPrepare && outcome.prepared) return Check(*outcome.prepared, experiment);
  if (kind == JobKind::kArm && outcome.arm) return Check(*outcome.arm, experiment);
  if (kind == JobKind::kProbes && outcome.probes) return Check(*outcome.probes, experiment);
  if (kind == JobKind::kDump && outcome.dump) return Require(outcome.dump->bytes > 0, "is empty");
  Require(kind == JobKind::kNoise && outcome.noise, "is for another kind of job");
  RequireFinite({outcome.noise->tile_kl, outcome.noise->precision_kl.value_or(0)}, "its KL");
}

}  // namespace kvlab
