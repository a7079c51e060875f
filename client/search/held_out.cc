#include "client/search/held_out.h"

#include <fmt/format.h>

#include "client/output/layer_choices.h"
#include "client/output/phrases.h"
#include "client/search/findings.h"
#include "common/base/excerpt.h"
#include "common/experiment/attachments.h"
#include "common/experiment/layers.h"
#include "common/experiment/llama_cpp_order.h"
#include "common/job/scripts.h"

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
    {"no-trellis", [](Quantizer& x) { x.codec.states = x.codec.packed() ? 1 : x.codec.states; }},
};

Arm Without(const Ablation& ablation, Arm arm) {
  EditQuantizers(arm, [&](Quantizer& quantizer, Side /*side*/) {
    if (quantizer.codec.tables.empty()) ablation.undo(quantizer);
  });
  return arm;
}

// Returns the arms that a winner is compared with: plain4, llama.cpp's q4_0 if it suits the model,
// and the best preset within the budget if there is one.
std::vector<Arm> ControlArms(const Search& search, const Leader& leader) {
  std::vector<Arm> arms{Plain4()};
  if (std::optional<Arm> q4 = LlamaCppQ4(search.pricing().caches())) {
    // With --for llama.cpp or ik_llama.cpp, the winner stores each key's channels in a GGUF file's
    // order. The q4_0 control must use the same order.
    const Target* const target = search.goal().target;
    q4->keys.codec.in_pairs = target != nullptr && target->holds_keys_as_gguf &&
                              LlamaCppPairsChannels(search.pricing().dimensions().family);
    arms.push_back(*q4);
  }
  if (leader.preset && leader.preset->arm.name != arms.back().name)
    arms.push_back(leader.preset->arm);
  return arms;
}

// Returns the names of the arms that `arm` is compared with. A variant of the winner, such as
// "best-no-basis", is compared with the winner, "best". An arm that is neither a winner nor such a
// variant gets one empty name.
std::vector<std::string> ControlsOf(const std::string& arm, const Search& search) {
  for (const Leader& leader : search.leaders()) {
    if (arm != leader.name) continue;
    std::vector<std::string> names;
    for (const Arm& control : ControlArms(search, leader)) names.push_back(control.name);
    return names;
  }
  return {arm.starts_with("best-") ? "best" : ""};
}

std::vector<SpanTokens> TokensOf(const HeldOut& run, const std::string& arm) {
  std::vector<SpanTokens> spans;
  std::ranges::copy_if(run.tokens, std::back_inserter(spans),
                       [&](const SpanTokens& span) { return span.arm == arm; });
  return spans;
}

// Returns the ratio of the arm's KL to the control's, then the low and high ends of that ratio's
// 95% interval. All three are empty unless the control has run on every sample.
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
      for (const std::string& control : ControlsOf(arm.arm, search)) {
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

std::vector<std::string> HeldOutWarnings(const Search& search, const std::vector<HeldOut>& runs) {
  const Pricing& pricing = search.pricing();
  std::vector<std::string> warnings = search.folds().warnings();
  const auto add = [&](const std::string& warning) {
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  };
  std::ranges::for_each(search.trials().warnings(), add);
  if (const int64_t measured = pricing.dimensions().longest_length; pricing.tokens() > measured)
    add(fmt::format("KL is measured on {} tokens, but the budget is for {}", measured,
                    pricing.tokens()));
  if (!pricing.covers_samples()) {
    add(
        fmt::format("the table's bits are for the samples' length, where sliding-window layers are "
                    "another share of the cache than at {} tokens",
                    pricing.tokens()));
  }
  for (const Leader& leader : search.leaders()) {
    if (HasGivenTables(leader.best.arm))
      add("a winner has supplied tables, which may have been fitted on the held-out text");
    if (QuantizesByScript(leader.best.arm))
      add("a winner has a script, which states its own bits, and kvlab cannot check them");
  }
  const size_t all = search.folds().CountReported();
  for (const HeldOut& run : runs) {
    std::ranges::for_each(run.report.warnings, add);
    if (const size_t ran = run.report.experiment.spans.ends.size(); ran < all)
      add(fmt::format("there was time for only {} of the {} held-out samples", ran, all));
  }
  return warnings;
}

}  // namespace

std::vector<Arm> ArmsToReport(const Search& search, bool ablations) {
  const std::vector<Leader>& leaders = search.leaders();
  std::vector<Arm> arms = Winners(search);
  for (const Leader& leader : leaders) {
    for (const Arm& control : ControlArms(search, leader)) {
      if (std::ranges::count(arms, control) == 0) arms.push_back(control);
    }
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
  return 2 * budgets + 2 + (ablations && budgets == 1 ? 1 + std::size(kAblations) : 0);
}

std::vector<PrepareJob> HeldOutExperiments(const Search& search, const std::vector<Arm>& arms,
                                           size_t samples, const std::string& file_text) {
  const std::string& name = search.experiment().name;
  size_t kept = std::min<size_t>(name.size(), 64);
  while (ContinuesCharacter(name, kept)) --kept;
  std::vector<PrepareJob> round;
  for (size_t i = 0; i < search.folds().conditions(); ++i) {
    Experiment& experiment = round.emplace_back(search.folds().ToReportOn(samples, i)).experiment;
    experiment.name = name.substr(0, kept).append(i == 0 ? "-best" : "-best-recall");
    experiment.description = fmt::format(
        "A search's best arm, on samples that did not choose it. {}", EndingOf(search).sentence);
    experiment.file_text = file_text;
    experiment.arms = arms;
    DropUnusedAttachments(experiment);
  }
  return round;
}

std::string FaultOfWinners(const Search& search, const HeldOut& run) {
  for (size_t i = 0; i < search.leaders().size(); ++i) {
    const ArmSummary& arm = run.report.contexts.at(0).arms.at(i);
    const double bits = arm.bits.value_or(Bits{}).reading;
    if (arm.looks_ahead) return fmt::format("on the held-out samples {} looks ahead", arm.arm);
    if (bits <= search.leaders()[i].best.most_measured_bits) continue;
    return fmt::format("on the held-out samples {} takes {:.4f} bits, over its budget", arm.arm,
                       bits);
  }
  return "";
}

RenderedResults RenderHeldOut(const Search& search, const std::vector<HeldOut>& runs,
                              const std::string& stop, Format format) {
  std::string text = Render(HeldOutTable(search, runs, IsForPeople(format)), format);
  std::vector<std::string> notes = Remarks(search);
  if (!stop.empty()) notes.push_back(stop);
  for (const std::string& warning : HeldOutWarnings(search, runs))
    notes.push_back("Warning: " + warning);
  if (!IsForPeople(format)) return {text, notes};
  const auto lines = [](const std::vector<std::string>& all) {
    return PrintableLines(fmt::format("{}", fmt::join(all, "\n")));
  };
  text += '\n' + lines(notes);
  if (search.leaders().size() > 1) return {text};
  const Dimensions& model = search.pricing().dimensions();
  const LayerChoices layers =
      DescribeLayers(search.leaders()[0].best.arm, search.experiment(), model.caches,
                     {model.shortest_context, model.shortest_length});
  return {fmt::format("{}\n{}\n{}", Render(layers.table, format), lines(layers.legend), text)};
}

}  // namespace kvlab
