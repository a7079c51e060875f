#include "server/verdict/judge.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "server/verdict/bars.h"
#include "server/verdict/context_results.h"
#include "server/verdict/doubts.h"

namespace kvlab {
namespace {

bool RankingLooksAhead(const Arm& arm) {
  return HasQuantizer(arm, [](const Quantizer* quantizer) {
    return quantizer->keep.attended > 0 && quantizer->keep.ranking != Ranking::kCausal;
  });
}

std::vector<std::string> Comparators(const ContextResults& results) {
  std::vector<std::string> names;
  for (const Bar& bar : results.experiment().bars) {
    if (bar.test == BarTest::kKlAtMost && results.HasArm(bar.kl_at_most) &&
        std::ranges::find(names, bar.kl_at_most) == names.end()) {
      names.push_back(bar.kl_at_most);
    }
  }
  return names;
}

SpanFigures MeanFigures(const std::vector<SpanFigures>& spans) {
  SpanFigures mean;
  for (const Figure& figure : Figures()) {
    for (const SpanFigures& span : spans) mean.*figure.member += span.*figure.member;
    mean.*figure.member /= static_cast<double>(spans.size());
  }
  return mean;
}

Comparison Compare(const Arm& arm, const std::string& against, const ContextResults& results) {
  Comparison comparison{.against = against};
  for (const int64_t end : results.experiment().spans.ends) {
    if (const auto holds = results.KlAtMost(arm.name, against, end)) {
      ++comparison.compared;
      if (*holds) ++comparison.at_or_below;
    }
  }
  return comparison;
}

// Returns the share of the gap in KL between two other arms that `arm` closes, averaged over spans.
GapShare MeanClosed(const Arm& arm, const Gap& gap, const ContextResults& results) {
  GapShare mean{.gap = gap.name};
  double sum = 0;
  int spans = 0;
  for (const int64_t end : results.experiment().spans.ends) {
    const GapShare share = results.Closed(gap, arm.name, end);
    mean.partial = mean.partial || share.partial;
    if (share.closed) {
      sum += *share.closed;
      ++spans;
    }
  }
  if (spans > 0) mean.closed = sum / spans;
  return mean;
}

ArmSummary SummarizeArm(const Arm& arm, const ContextResults& results) {
  const Experiment& experiment = results.experiment();
  ArmSummary summary{
      .arm = arm.name, .bits = results.BitsOf(arm), .looks_ahead = RankingLooksAhead(arm)};
  std::vector<SpanFigures> done;
  for (const int64_t end : experiment.spans.ends) {
    summary.spans.push_back({end, results.Kl(arm.name, end)});
    if (const SpanRow* row = results.Row(arm.name, end)) {
      done.push_back(row->figures);
      summary.looks_ahead = summary.looks_ahead || row->looks_ahead;
    }
  }
  summary.spans_done = static_cast<int>(done.size());
  summary.partial = done.size() < experiment.spans.ends.size();
  if (!done.empty()) summary.figures = MeanFigures(done);
  for (const std::string& against : Comparators(results)) {
    summary.comparisons.push_back(Compare(arm, against, results));
  }
  for (const Gap& gap : experiment.gaps) summary.gaps.push_back(MeanClosed(arm, gap, results));
  if (const std::optional<Arm> resolved = results.Resolved(arm)) {
    if (!arm.keys.keep.match_bits.empty()) summary.matched_key_recent = resolved->keys.keep.recent;
    if (!arm.values.keep.match_bits.empty()) {
      summary.matched_value_recent = resolved->values.keep.recent;
    }
  }
  return summary;
}

void AppendRows(const Arm& arm, const ContextResults& results, std::vector<SpanRow>& rows) {
  for (const int64_t end : results.experiment().spans.ends) {
    const SpanRow* found = results.Row(arm.name, end);
    if (found == nullptr) continue;
    SpanRow& row = rows.emplace_back(*found);
    row.looks_ahead = row.looks_ahead || RankingLooksAhead(arm);
    row.gaps.clear();
    for (const Gap& gap : results.experiment().gaps) {
      row.gaps.push_back(results.Closed(gap, arm.name, end));
    }
  }
}

void SortProbeRows(const Spans& spans, std::vector<ProbeRow>& rows) {
  std::map<SampleLabel, size_t> places;
  for (const SampleLabel& label : LabelsOf(spans)) places.emplace(label, places.size());
  std::ranges::stable_sort(rows, {}, [&](const ProbeRow& row) { return places[row.sample]; });
}

std::vector<MixedSpan> FindMixedSpans(const std::vector<SpanRow>& rows) {
  std::map<SampleLabel, std::set<std::string>> kinds;
  for (const SpanRow& row : rows) kinds[row.sample].insert(DeviceKind(row.device));
  std::vector<MixedSpan> mixed;
  for (const auto& [sample, devices] : kinds) {
    if (devices.size() > 1) mixed.push_back({sample, {devices.begin(), devices.end()}});
  }
  return mixed;
}

}  // namespace

Report Judge(Report report, const std::vector<Experiment>& earlier) {
  const Experiment& experiment = report.experiment;
  SortProbeRows(experiment.spans, report.probes);
  std::vector<SpanRow> rows;
  report.contexts.clear();
  for (const Condition& condition : ConditionsOf(experiment.spans)) {
    const ContextResults results(report, condition);
    ContextReport judged{condition};
    for (const Arm& arm : experiment.arms) {
      judged.arms.push_back(SummarizeArm(arm, results));
      AppendRows(arm, results, rows);
    }
    for (const Bar& bar : experiment.bars) judged.bars.push_back(JudgeBar(bar, results));
    judged.verdict = OverallVerdict(experiment, judged.bars);
    report.contexts.push_back(std::move(judged));
  }
  report.spans = std::move(rows);
  report.mixed_spans = FindMixedSpans(report.spans);
  AddDoubts(report, earlier);
  return report;
}

}  // namespace kvlab
