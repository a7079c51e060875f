#include "common/experiment/sampling_checks.h"

#include <set>

#include "common/experiment/check_scope.h"
#include "common/experiment/quantizer_checks.h"
#include "common/experiment/sample_label.h"

namespace kvlab {
namespace {

void CheckDistinct(const CheckScope& scope, std::string_view key,
                   const std::vector<int64_t>& values, int64_t most) {
  CheckCount(scope, key, values.size(), 1);
  std::set<int64_t> seen;
  for (const int64_t value : values) {
    scope.InRange(key, value, 1, most);
    scope.Require(seen.insert(value).second, key, fmt::format("has {} twice", value));
  }
}

void CheckRecall(const CheckScope& scope, const Spans& spans) {
  CheckCount(scope, "recall", spans.recall.size(), 0);
  std::set<double> seen;
  for (const double depth : spans.recall) {
    scope.InRange("recall", depth, 0, 1);
    scope.Require(seen.insert(depth).second, "recall", fmt::format("has {} twice", depth));
  }
  const int64_t context = std::ranges::min(spans.contexts);
  scope.Require(spans.recall.empty() || context >= spans.scored, "recall",
                fmt::format("needs room for a copy of the {} scored tokens, and the context has {}",
                            spans.scored, context));
}

void CheckSpans(const CheckScope& scope, const Spans& spans) {
  scope.InRange("scored", spans.scored, 1, kMaxScored);
  CheckDistinct(scope, "context", spans.contexts, kMaxSpanTokens - spans.scored);
  CheckDistinct(scope, "ends", spans.ends, kMaxEnd);
  const int64_t context = std::ranges::max(spans.contexts);
  const int64_t end = std::ranges::min(spans.ends);
  scope.Require(
      end >= context + spans.scored, "ends",
      fmt::format("has {}; a span of {} context and {} scored tokens cannot end before {}", end,
                  context, spans.scored, context + spans.scored));
  CheckRecall(scope, spans);
}

void CheckNeedles(const CheckScope& scope, const Needles& needles, const Spans& spans) {
  CheckDistinct(scope, "context", spans.contexts, kMaxSpanTokens);
  scope.InRange("questions", needles.questions, 1, kMostFacts);
  scope.InRange("distractors", needles.distractors, 0, kMostFacts);
  scope.InRange("hops", needles.hops, 0, 16);
  scope.Require(needles.facts() <= kMostFacts, "questions",
                fmt::format("with their hops, and distractors, make {} facts; allowed: at most {}",
                            needles.facts(), kMostFacts));
  scope.InRange("seed", needles.seed, 0, INT64_MAX);
}

}  // namespace

void CheckSampling(const Experiment& experiment) {
  const CheckScope top;
  const Spans& spans = experiment.spans;
  if (!experiment.has_answers()) return CheckSpans(top.Inside("spans"), spans);
  const CheckScope scope = top.Inside(experiment.needles() ? "needles" : "samples");
  if (experiment.needles()) CheckNeedles(scope, *experiment.needles(), spans);
  const bool unread = experiment.has_sample_file() && experiment.text.sha256.empty();
  scope.InRange("samples", std::ssize(spans.ends), unread ? 0 : 1, kMaxSamples);
  scope.Require(spans.scored == 0 && spans.recall.empty() &&
                    spans.ends == SampleNumbers(std::ssize(spans.ends)) &&
                    (spans.contexts == std::vector<int64_t>{0}) == experiment.has_sample_file(),
                "spans", "do not match the experiment's samples");
  top.Require(experiment.probes.empty(), "probe", "needs [spans], not samples with answers");
  if (experiment.dump()) top.Blame("spans", "a dump needs [spans], not samples with answers");
}

}  // namespace kvlab
