#include "client/output/stats_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "client/output/data_tables.h"
#include "client/output/phrases.h"
#include "client/output/study.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

const ArmSummary& SummaryOf(const Report& report, const ArmStatistics& arm) {
  const auto context = std::ranges::find(report.contexts, arm.condition, &ContextReport::condition);
  return *std::ranges::find(context->arms, arm.arm, &ArmSummary::arm);
}

// Returns a table with the header and one arm's row. Building both here keeps each column's name
// next to its value.
TextTable StatsRow(const ArmStatistics& arm, const ArmSummary& summary) {
  TextTable table{{}, {Row()}};
  const auto add = [&](const std::string& name, const Cell& cell) {
    table.header.push_back(name);
    table.rows[0].push_back(cell);
  };
  const auto add_estimate = [&](const std::string& name, const std::optional<Estimate>& estimate) {
    const std::optional<Interval> interval = estimate.value_or(Estimate{}).interval;
    add(name, estimate ? Cell(estimate->value) : Cell());
    add(name + "_low", interval ? Cell(interval->low) : Cell());
    add(name + "_high", interval ? Cell(interval->high) : Cell());
  };
  const auto add_percentiles = [&](std::string_view name, const Percentiles& percentiles) {
    for (size_t i = 0; i < kPercentiles.size(); ++i) {
      add(fmt::format("{}_{}", kPercentiles[i].name, name), percentiles.values[i]);
    }
  };
  add("arm", arm.arm);
  add("context", arm.condition.context);
  add("recall", Maybe(arm.condition.recall));
  add("bits", summary.bits ? Cell(summary.bits->mean()) : Cell());
  add("spans_done", arm.spans);
  add("spans", int64_t{std::ssize(summary.spans)});
  add("partial", Flag(summary.partial));
  add("looks_ahead", Flag(summary.looks_ahead));
  add("tokens", arm.tokens);
  add_estimate("mean_kl", arm.mean_kl);
  add_percentiles("kl", arm.kl);
  add_estimate("top1", arm.top1);
  add_estimate("mean_delta_p", arm.mean_delta_p);
  add("rms_delta_p", arm.rms_delta_p);
  add_percentiles("delta_p", arm.delta_p);
  add("ppl", arm.ppl);
  add("ref_ppl", arm.ref_ppl);
  add_estimate("ppl_ratio", arm.ppl_ratio);
  add("ln_ppl_ratio", arm.ln_ppl_ratio);
  add("ppl_difference", arm.ppl_difference);
  add("nll_correlation", Maybe(arm.nll_correlation));
  add_estimate("exact", arm.exact);
  add_estimate("ref_exact", arm.ref_exact);
  add("reading_bits", summary.bits ? Cell(summary.bits->reading) : Cell());
  return table;
}

template <typename Spell>
Rounded IntervalCell(const Estimate& estimate, Spell spell) {
  if (!estimate.interval) return {"-"};
  return {fmt::format("{} to {}", spell(estimate.interval->low), spell(estimate.interval->high))};
}

Row RowForPeople(const ArmStatistics& arm, const ArmSummary& summary, bool reading) {
  const auto percent = [](double share) { return PercentText(share, 1); };
  const auto ratio = [](double value) { return fmt::format("{:#.5g}", value); };
  Row row{arm.arm + (summary.looks_ahead ? "^" : ""),
          Rounded{summary.bits ? BitsText(summary.bits->mean()) : "-"},
          Rounded{KlText(arm.mean_kl.value) + (summary.partial ? "*" : "")},
          IntervalCell(arm.mean_kl, KlText),
          Rounded{KlText(arm.kl.At(0.5))},
          Rounded{KlText(arm.kl.At(0.9))},
          Rounded{KlText(arm.kl.At(0.999))},
          Rounded{KlText(arm.kl.At(1))},
          Rounded{percent(arm.top1.value)},
          IntervalCell(arm.top1, percent),
          Rounded{PercentText(arm.rms_delta_p, 2)},
          Rounded{ratio(arm.ppl_ratio.value)},
          IntervalCell(arm.ppl_ratio, ratio)};
  if (reading)
    row.emplace(row.begin() + 2, Rounded{summary.bits ? BitsText(summary.bits->reading) : "-"});
  if (arm.exact)
    row.insert(row.end(), {Rounded{percent(arm.exact->value)}, IntervalCell(*arm.exact, percent)});
  return row;
}

}  // namespace

TextTable StatsTable(const Report& report, const std::vector<ArmStatistics>& statistics) {
  TextTable table{StatsRow({}, {}).header};
  for (const ArmStatistics& arm : statistics) {
    table.rows.push_back(StatsRow(arm, SummaryOf(report, arm)).rows[0]);
  }
  return table;
}

TextTable LayersTable(const Report& report) {
  TextTable table{{"arm", "context", "recall", "span_end", "layer", "key_error", "value_error"}};
  for (const SpanRow& row : report.spans) {
    for (const LayerError& error : row.layers) {
      table.rows.push_back({row.arm, row.sample.context, Maybe(row.sample.recall),
                            row.sample.span_end, int64_t{error.layer}, error.keys, error.values});
    }
  }
  return table;
}

TextTable StatsOfCondition(const Report& report, const ContextReport& context,
                           const std::vector<ArmStatistics>& statistics) {
  TextTable table{{"Arm", "Bits", "Mean KL", "95% interval", "Median", "p90", "p99.9", "Max",
                   "Top-1", "95% interval", "RMS dp", "Ppl ratio", "95% interval"}};
  const bool reading = ReadingBitsDiffer(context);
  if (reading) table.header.emplace(table.header.begin() + 2, "Reading bits");
  if (report.experiment.has_answers())
    table.header.insert(table.header.end(), {"Exact", "95% interval"});
  for (const ArmStatistics& arm : statistics) {
    if (arm.condition != context.condition) continue;
    table.rows.push_back(RowForPeople(arm, SummaryOf(report, arm), reading));
  }
  return table;
}

std::string StatsForPeople(const Report& report, const std::vector<ArmStatistics>& statistics,
                           Format format) {
  std::vector<std::string> blocks;
  for (const ContextReport& context : report.contexts) {
    blocks.push_back(ConditionTitle(context.condition) + '\n');
    blocks.push_back(Render(StatsOfCondition(report, context, statistics), format));
  }
  const auto any = [&](bool ArmSummary::*flag) {
    return std::ranges::any_of(statistics,
                               [&](const auto& arm) { return SummaryOf(report, arm).*flag; });
  };
  std::vector<std::string> notes;
  if (any(&ArmSummary::partial)) notes.emplace_back("* Some spans have not run.");
  if (any(&ArmSummary::looks_ahead))
    notes.emplace_back("^ Looks ahead, which a real cache cannot do.");
  if (!notes.empty()) blocks.push_back(Paragraph(notes, format));
  return fmt::format("{}", fmt::join(blocks, "\n"));
}

std::vector<std::string> NoIntervalLines(const std::vector<ArmStatistics>& statistics) {
  std::map<std::string, std::vector<std::string>> arms;
  for (const ArmStatistics& arm : statistics) {
    if (arm.why_no_interval.empty()) continue;
    std::vector<std::string>& names = arms[arm.why_no_interval];
    if (std::ranges::find(names, arm.arm) == names.end()) names.push_back(arm.arm);
  }
  std::vector<std::string> lines;
  lines.reserve(arms.size());
  for (const auto& [why, names] : arms) {
    lines.push_back(fmt::format("No intervals for {}: {}", FewNames(names), why));
  }
  return lines;
}

}  // namespace kvlab
