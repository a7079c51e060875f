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

// An experiment's results so far, and what follows from them. Lists keep the experiment's own order
// of contexts, depths, arms, span ends, gaps and bars.
namespace kvlab {

// The share of a gap that an arm closes, in one span or as the mean over spans.
struct GapShare {
  std::string gap;
  // Empty while a result is missing, if the gap's arms were left out, or where KL_from <= KL_to.
  std::optional<double> closed;
  bool partial = false;  // A result that it needs is still missing.
};

// One arm on one span.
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
  bool reused = false;  // An earlier job's result: `usage`, `worker` and `device` are that job's.
  bool looks_ahead = false;  // Its ranking or its script uses later tokens than a real cache could.
  bool clamped = false;      // A scale or an outlier may have been clamped to fp16's range.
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
  std::optional<Bits> bits;  // Measured if the arm has a result, and otherwise computed.
  int spans_done = 0;
  bool partial = true;                 // Some span has not run: `figures` is not the final mean.
  std::optional<SpanFigures> figures;  // Each is the mean over the spans done.
  std::vector<SpanKl> spans;           // One for each span end.
  // One for each distinct `kl_at_most` arm that the experiment has, the same list for every arm
  // (so such an arm is also compared with itself).
  std::vector<Comparison> comparisons;
  std::vector<GapShare> gaps;  // One for each gap of the experiment.
  // The `recent` that `match_bits` comes to at this context, once prepared.
  std::optional<int64_t> matched_key_recent;
  std::optional<int64_t> matched_value_recent;
  bool looks_ahead = false;  // SpanRow::looks_ahead holds in some span.
};

enum class Verdict { kOpen, kPass, kFail, kSkipped };

inline const char* VerdictName(Verdict verdict) {
  constexpr const char* kNames[] = {"OPEN", "PASS", "FAIL", "SKIPPED"};
  return kNames[static_cast<int>(verdict)];
}

// How one arm, or the probe, stands against a bar.
struct BarCount {
  std::string name;
  int met = 0;      // Spans in which the test holds.
  int missing = 0;  // Spans in which it is not known yet.
};

struct BarOutcome {
  std::string bar;
  Verdict verdict = Verdict::kOpen;
  int needed = 0;  // The test must hold in `needed` of `spans`.
  int spans = 0;
  std::vector<BarCount> counts;          // Those that count, the most spans met first.
  std::vector<std::string> over_budget;  // Arms that do not count, by their bits.
  std::string reason;                    // Why it is kSkipped, or a caveat on its pass.
};

struct ContextReport {
  Condition condition;
  std::vector<ArmSummary> arms;
  std::vector<BarOutcome> bars;
  Verdict verdict = Verdict::kOpen;  // kSkipped if there is no bar that decides.
};

// What the prepare job found of the model and the samples. It is empty until that job is done.
struct Dimensions {
  CacheShapes caches;
  int layer_count = 0;      // It includes the layers that have no cache.
  int64_t text_tokens = 0;  // The length of the whole text, if spans are cut from it.
  // These two describe the shortest sample.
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
  std::optional<PinnedModel> model;  // It is empty until the prepare job is done.
  std::vector<SpanRow> spans;        // Those that have run, by condition, then arm, then span end.
  std::vector<ProbeRow> probes;      // By condition, then span end.
  std::optional<NoiseResult> noise;
  std::vector<ContextReport> contexts;
  std::vector<MixedSpan> mixed_spans;  // By condition, then span end.
  std::string engine;   // The hash of the engine that prepared it, which runs all its jobs.
  std::string version;  // The coordinator's.
  std::vector<std::string> warnings;  // What may make a figure or a verdict mislead, a line each.
  Dimensions dimensions;
};

}  // namespace kvlab
