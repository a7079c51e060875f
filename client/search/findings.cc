#include "client/search/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "client/output/experiment_toml.h"
#include "client/output/phrases.h"
#include "common/base/spelling.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"

namespace kvlab {
namespace {

struct Ablation {
  const char* name;
  void (*undo)(Quantizer& quantizer);
};

constexpr Ablation kAblations[] = {
    {"no-windows-or-sinks",
     [](Quantizer& x) {
       x.keep.recent = x.keep.sinks = 0;
       x.keep.attended = 0;
     }},
    {"no-basis",
     [](Quantizer& x) {
       x.codec.basis = Basis::kNone;
       x.codec.hadamard_width = 0;
       x.codec.signs.reset();
     }},
    {"after-rope", [](Quantizer& x) { x.before_rope = false; }},
};

Arm Without(const Ablation& ablation, Arm arm) {
  EditQuantizers(arm, [&](Quantizer& quantizer, Side /*side*/) {
    if (quantizer.codec.tables.empty()) ablation.undo(quantizer);
  });
  return arm;
}

std::vector<Arm> Winners(const std::vector<Leader>& leaders) {
  std::vector<Arm> arms;
  for (const Leader& leader : leaders)
    arms.emplace_back(leader.best.arm).name = WinnerName(leaders, leader);
  return arms;
}

// Renames the experiment's arm of that name, if it has one, wherever it is named.
void MakeWayFor(const std::string& name, Experiment& experiment) {
  std::string other = name;
  while (FindMatchedArm(experiment, other) != nullptr) other.insert(0, "earlier-");
  const auto rename = [&](auto&... texts) { ((texts = texts == name ? other : texts), ...); };
  for (std::vector<Arm>* arms : {&experiment.arms, &experiment.matched_arms}) {
    for (Arm& arm : *arms) rename(arm.name, arm.keys.keep.match_bits, arm.values.keep.match_bits);
  }
  for (Gap& gap : experiment.gaps) rename(gap.from, gap.to);
  for (Bar& bar : experiment.bars) {
    rename(bar.kl_at_most, bar.relative_to);
    std::ranges::replace(bar.arms, name, other);
  }
}

// A winner is held against plain4 and its preset, and what is made from one against that winner.
std::vector<std::string> ControlsOf(const std::string& arm, const std::vector<Leader>& leaders) {
  for (const Leader& leader : leaders) {
    if (arm != WinnerName(leaders, leader)) continue;
    if (leader.preset) return {Plain4().name, leader.preset->arm.name};
    return {Plain4().name};
  }
  return {arm.starts_with("best-") ? "best" : ""};
}

std::vector<SpanTokens> TokensOf(const HeldOut& run, const std::string& arm) {
  std::vector<SpanTokens> spans;
  std::ranges::copy_if(run.tokens, std::back_inserter(spans),
                       [&](const SpanTokens& span) { return span.arm == arm; });
  return spans;
}

// The ratio of their KLs, and its interval. Empty unless the control has run on every sample.
std::array<std::optional<double>, 3> Against(const HeldOut& run, const ArmSummary& arm,
                                             const std::string& control) {
  const std::vector<ArmSummary>& arms = run.report.contexts.at(0).arms;
  const auto other = std::ranges::find(arms, control, &ArmSummary::arm);
  if (other == arms.end() || other->partial) return {};
  const double own = arm.figures.value_or(SpanFigures{}).mean_kl;
  const double theirs = other->figures.value_or(SpanFigures{}).mean_kl;
  if (theirs <= 0) return {};
  const auto paired = PairKl(TokensOf(run, arm.arm), TokensOf(run, control));
  if (!paired || !paired->ratio) return {own / theirs};
  return {own / theirs, paired->ratio->low, paired->ratio->high};
}

}  // namespace

std::string WinnerName(const std::vector<Leader>& leaders, const Leader& leader) {
  return leaders.size() == 1 ? "best" : fmt::format("best-{:.4g}", leader.budget);
}

Ending EndingOf(const Search& search) {
  if (!std::ranges::all_of(search.leaders(), &Finalist::raced, &Leader::best)) {
    return {"guess",
            "UNFINISHED: the search ended before it had raced its finalists, so this is a guess "
            "and no winner"};
  }
  if (search.finished()) return {"finished", "The search went on until nothing improved"};
  return {"cut short", "The search ended while it might still have found a better arm"};
}

std::string WinnersToml(Draft draft, const std::vector<Leader>& leaders,
                        const std::vector<std::string>& remarks) {
  const std::vector<Arm> winners = Winners(leaders);
  std::vector<Arm>& arms = draft.experiment.arms;
  for (const Arm& winner : winners) MakeWayFor(winner.name, draft.experiment);
  arms.insert(arms.begin(), winners.begin(), winners.end());
  std::string text;
  for (const std::string& remark : remarks) text += fmt::format("# {}\n", Printable(remark));
  return text + ExperimentToml(draft);
}

std::vector<Arm> ArmsToReport(const Search& search, bool ablations) {
  const std::vector<Leader>& leaders = search.leaders();
  std::vector<Arm> arms = Winners(leaders);
  arms.push_back(Plain4());
  for (const Leader& leader : leaders) {
    if (leader.preset && std::ranges::count(arms, leader.preset->arm) == 0)
      arms.push_back(leader.preset->arm);
  }
  if (!ablations || leaders.size() > 1) return arms;
  const Arm& best = leaders[0].best.arm;
  const auto add = [&](Arm arm, std::string_view name) {
    if (arm == best) return;
    arm.name = fmt::format("best-{}", name);
    arms.push_back(std::move(arm));
  };
  if (const std::optional<Arm> uniform = search.BestUniform(leaders[0])) add(*uniform, "uniform");
  for (const Ablation& ablation : kAblations) add(Without(ablation, best), ablation.name);
  return arms;
}

size_t CountArmsToReport(size_t budgets, bool ablations) {
  return 2 * budgets + 1 + (ablations && budgets == 1 ? 1 + std::size(kAblations) : 0);
}

TextTable HeldOutTable(const Search& search, const std::vector<HeldOut>& runs, bool for_people) {
  TextTable table{{"condition", "arm", "bits", "mean_kl", "top1", "exact", "against", "ratio",
                   "ratio_low", "ratio_high", "spans_done", "reading_bits", "search"}};
  if (for_people) {
    table.header = {"Condition", "Arm",      "Reading bits", "Mean KL", "Top-1", "Exact",
                    "Against",   "KL ratio", "95% from",     "to",      "Spans"};
  }
  const auto cell = [&](std::optional<double> value, std::string (*text)(double)) -> Cell {
    if (!value || std::isnan(*value)) return {};
    return for_people ? Cell(Rounded{text(*value)}) : *value;
  };
  const auto percent = [](double share) { return PercentText(share, 1); };
  const auto times = [](double ratio) { return fmt::format("{:.3g}", ratio); };
  for (const HeldOut& run : runs) {
    for (const ArmSummary& arm : run.report.contexts.at(0).arms) {
      if (arm.partial || !arm.figures || !arm.bits) continue;
      const Bits& bits = *arm.bits;
      for (const std::string& control : ControlsOf(arm.arm, search.leaders())) {
        const auto [ratio, low, high] = Against(run, arm, control);
        Row& row = table.rows.emplace_back(
            Row{run.condition, arm.arm, cell(for_people ? bits.reading : bits.mean(), BitsText),
                cell(arm.figures->mean_kl, KlText), cell(arm.figures->top1, percent),
                cell(arm.figures->exact, percent), control, cell(ratio, times), cell(low, times),
                cell(high, times), int64_t{arm.spans_done}});
        if (!for_people) row.insert(row.end(), {bits.reading, EndingOf(search).word});
      }
    }
  }
  return table;
}

std::string ForecastLine(const std::vector<std::pair<double, double>>& forecasts) {
  std::vector<double> misses;
  int64_t pairs = 0;
  int64_t in_order = 0;
  for (const auto& [expected, measured] : forecasts) {
    if (!std::isnormal(expected) || !std::isnormal(measured)) continue;
    misses.push_back(std::max(expected / measured, measured / expected));
    for (const auto& [less, its_kl] : forecasts) {
      if (!(2 * less < expected)) continue;
      ++pairs;
      in_order += its_kl < measured ? 1 : 0;
    }
  }
  if (pairs == 0) return "";
  std::ranges::sort(misses);
  return fmt::format(
      "The cheap figure, on {} passes of one layer that it had not seen: the median miss was a "
      "factor of {:.2f}, and where it expected over twice another's KL, {:.0f}% were higher",
      misses.size(), QuantileOfSorted(misses, 0.5),
      100.0 * static_cast<double>(in_order) / static_cast<double>(pairs));
}

}  // namespace kvlab
