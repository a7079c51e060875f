#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/experiment/arm_bits.h"
#include "common/experiment/experiment.h"
#include "common/job/job.h"
#include "common/job/status.h"
#include "common/results/figures.h"

// These types hold an experiment's results so far, and the verdicts drawn from them. Lists are in
// the order in which the experiment gives its contexts, arms, spans and so on.
namespace kvlab {

// A gap is the difference in KL between two arms. This says how much of it a third arm closes.
struct GapShare {
  std::string gap;
  // (KL_from - KL_arm) / (KL_from - KL_to), where the gap runs from the worse arm to the better. It
  // is empty if a KL is missing or KL_from <= KL_to.
  std::optional<double> closed;
  bool partial = false;  // Whether a job that this share depends on has yet to finish.
};

struct SpanRow {
  std::string arm;
  SampleLabel sample;
  Bits bits;
  SpanFigures figures;
  std::vector<GapShare> gaps;  // One for each gap of the experiment.
  std::vector<LayerError> layers;
  Usage usage;
  std::string worker;
  std::string device;
  // If the result was reused from an earlier job, `usage`, `worker` and `device` describe that job.
  bool reused = false;
  bool looks_ahead = false;  // The arm looks ahead, which a real cache could not do.
  bool clamped = false;      // A stored number, such as a scale, may have been too large for fp16.
};

// A span whose arms ran on different kinds of device, so that their rounding differs.
struct MixedSpan {
  SampleLabel sample;
  std::vector<std::string> devices;  // The kinds of device, sorted.
};

struct ProbeRow {
  SampleLabel sample;
  ProbeFigure figure;
};

inline TextTable ProbesTable(const std::vector<ProbeRow>& rows) {
  TextTable table{{"probe", "context", "span_end", "layer", "figure", "value", "recall"}};
  for (const auto& [sample, figure] : rows) {
    table.rows.push_back({figure.probe, sample.context, sample.span_end, int64_t{figure.layer},
                          figure.figure, figure.value, Maybe(sample.recall)});
  }
  return table;
}

struct SpanKl {
  int64_t span_end = 0;
  std::optional<double> mean_kl;  // Empty until the span has run.
};

// An arm's mean KL was at or below that of `against` in `at_or_below` of the `compared` spans in
// which both have run.
struct Comparison {
  std::string against;
  int at_or_below = 0;
  int compared = 0;
};

// One arm's results over all the spans that have the same context length and recall depth.
struct ArmSummary {
  std::string arm;
  std::optional<Bits> bits;  // They are predicted until the arm has a measured result.
  int spans_done = 0;
  bool partial = true;                 // Whether some span has yet to run.
  std::optional<SpanFigures> figures;  // Each figure is a mean over the finished spans.
  std::vector<SpanKl> spans;           // One for each span end.
  // Compares this arm's KL with that of each arm that a bar names in `kl_at_most`. If a bar names
  // this arm, the list includes a comparison of the arm with itself.
  std::vector<Comparison> comparisons;
  std::vector<GapShare> gaps;  // One for each gap of the experiment.
  // The setting `match_bits` has kvlab choose the longest window of recent tokens with which the
  // arm is no larger than another arm. These are the lengths that it chose.
  std::optional<int64_t> matched_key_recent;
  std::optional<int64_t> matched_value_recent;
  bool looks_ahead = false;  // In some span, the arm used future tokens to compress earlier ones.
};

enum class Verdict { kOpen, kPass, kFail, kSkipped };

inline const char* VerdictName(Verdict verdict) {
  constexpr const char* kNames[] = {"OPEN", "PASS", "FAIL", "SKIPPED"};
  return kNames[static_cast<int>(verdict)];
}

// Counts the spans in which an arm passes a bar's test. In a bar on a probe, `name` is the probe.
struct BarCount {
  std::string name;
  int met = 0;      // Spans in which the test holds.
  int missing = 0;  // Spans that have no result yet.
};

struct BarOutcome {
  std::string bar;
  Verdict verdict = Verdict::kOpen;
  int needed = 0;  // The test must hold in `needed` of `spans`.
  int spans = 0;
  std::vector<BarCount> counts;          // One for each arm tested, with the most passes first.
  std::vector<std::string> over_budget;  // The arms that exceed the bar's limit on bits.
  std::string reason;                    // Why the bar was skipped, or a caveat about its pass.
};

// The results for one condition, which is a context length and, in a recall test, a depth.
struct ContextReport {
  Condition condition;
  std::vector<ArmSummary> arms;
  std::vector<BarOutcome> bars;
  Verdict verdict = Verdict::kOpen;  // It is kSkipped if no bar decides the verdict.
};

// The sizes of the model and the samples. They are zero until the experiment's first job is done.
struct Dimensions {
  CacheShapes caches;
  int layer_count = 0;      // It includes the layers that have no cache.
  int64_t text_tokens = 0;  // The whole text's token count, if the samples are spans of it.
  // The context length and the total length of the shortest sample, in tokens.
  int64_t shortest_context = 0;
  int64_t shortest_length = 0;
  double context_share = 0;  // The smallest share of any sample that is context.
  int64_t longest_length = 0;
  std::string family;  // The `model_type` in the model's config.json.
  Repeats repeats;
};

struct Report {
  ExperimentSummary summary;
  Experiment experiment;
  std::optional<PinnedModel> model;  // It is empty until the first job has loaded the model.
  std::vector<SpanRow> spans;        // The finished ones, by context, depth, arm and span end.
  std::vector<ProbeRow> probes;      // By condition, then span end.
  std::optional<NoiseResult> noise;
  std::vector<ContextReport> contexts;
  std::vector<MixedSpan> mixed_spans;  // Sorted by sample label.
  std::string engine;   // The source hash of the engine build that runs all of its jobs.
  std::string version;  // The coordinator's version of kvlab.
  std::vector<std::string> warnings;  // Each is a one-line reason to doubt a figure or a verdict.
  Dimensions dimensions;
};

}  // namespace kvlab
