#include "server/verdict/doubts.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/spelling.h"
#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"
#include "common/experiment/warnings.h"
#include "common/job/scripts.h"
#include "common/quantizer/window.h"

namespace kvlab {
namespace {

using Names = std::set<std::string>;

std::string Listed(const Names& names) { return FewNames({names.begin(), names.end()}); }

const Arm& ArmNamed(const Experiment& experiment, const std::string& name) {
  return *std::ranges::find(experiment.arms, name, &Arm::name);
}

// If a real cache for this arm would need more bits than are reported, returns text that says so.
const char* UncountedBits(const Arm& arm) {
  const auto needs_originals = [](const Quantizer* x) {
    const Keep& keep = x->keep;
    return keep.demote == Demote::kOriginal && keep.high != Codec{} &&
           (keep.recent > 0 || keep.block > 1 || !keep.match_bits.empty());
  };
  if (!HasQuantizer(arm, needs_originals)) return nullptr;
  return "which quantizes older tokens from exact copies that its bits do not count; set demote = "
         "\"stored\" to model a real cache";
}

bool KeepsPlantedCopy(const Arm& arm, const ArmSummary& summary, const ContextReport& context,
                      int64_t scored) {
  if (!context.condition.recall) return false;
  const auto first = static_cast<int64_t>(*context.condition.recall *
                                          static_cast<double>(context.condition.context - scored));
  const int64_t matched =
      std::max(summary.matched_key_recent.value_or(0), summary.matched_value_recent.value_or(0));
  return HasQuantizer(arm, [&](const Quantizer* x) {
    const Window window{std::max(x->keep.recent, matched), x->keep.block};
    return window.First(context.condition.context - 1) <= first || x->keep.sinks >= first + scored;
  });
}

const char* DoubtOfControl(const Arm& control) {
  if (QuantizesByScript(control))
    return "which is compared with a script, whose bits kvlab cannot check";
  return HasGivenTables(control)
             ? "which is compared with an arm whose supplied tables may be poorly fitted"
             : nullptr;
}

// `arm` did as well as `control`. Returns a reason to distrust that result, or null if there is
// none.
const char* DoubtBesideControl(const ArmSummary& arm, const ArmSummary& control, const Bar& bar) {
  constexpr double kRounding = 1e-9;
  if (std::ranges::equal(arm.spans, control.spans, {}, &SpanKl::mean_kl, &SpanKl::mean_kl)) {
    return "which gives exactly the figures of its control";
  }
  if (bar.bits_at_most || !arm.bits || !control.bits) return nullptr;
  const double excess = bar.value_bits_at_most ? arm.bits->keys - control.bits->keys
                                               : arm.bits->reading - control.bits->reading;
  return excess > kRounding ? "which takes more bits than its control" : nullptr;
}

// Returns the share of the answers that the reference gets exactly right, if that is under half.
std::optional<double> ReferenceFails(const ContextReport& context) {
  for (const ArmSummary& arm : context.arms) {
    if (!arm.partial && arm.figures && arm.figures->ref_exact < 0.5) return arm.figures->ref_exact;
  }
  return std::nullopt;
}

// `passer` is an arm that passes a bar. Returns a reason to distrust that pass, or null if there is
// none. The reason is worded to follow the arm's name in a warning.
const char* DoubtAbout(const Report& report, const ContextReport& context,
                       const BarOutcome& outcome, const std::string& passer) {
  const Experiment& experiment = report.experiment;
  const Bar& bar = *std::ranges::find(experiment.bars, outcome.bar, &Bar::name);
  if (bar.test == BarTest::kProbeAtLeast) return nullptr;
  const auto summary_of = [&](const std::string& name) {
    return &*std::ranges::find(context.arms, name, &ArmSummary::arm);
  };
  const Arm& arm = ArmNamed(experiment, passer);
  const ArmSummary& summary = *summary_of(passer);
  const int64_t scored = experiment.spans.scored;

  if (summary.looks_ahead) return "which looks ahead";
  if (QuantizesByScript(arm)) return "whose bits are reported by its script and cannot be checked";
  if (HasGivenTables(arm)) return "whose supplied tables may have been fitted to the scored text";
  if (summary.figures && summary.figures->mean_kl == 0) {
    return "which changes nothing that the scored tokens see";
  }
  if (Evicts(arm) && !EvictsWhileReading(arm) && scored > 0 && scored < kFewestToShowEviction) {
    return "which evicts only after the first of very few scored tokens";
  }
  if (const char* doubt = UncountedBits(arm)) return doubt;
  if (KeepsPlantedCopy(arm, summary, context, scored)) {
    return "whose recent window or sinks hold the text to be recalled, so recall is not tested";
  }
  if (bar.test == BarTest::kExactAtLeast && ReferenceFails(context)) {
    return "whose answers show nothing, as the reference fails most questions";
  }
  std::string control = bar.control();
  if (bar.test == BarTest::kClosesGap) {
    const Gap& gap = *std::ranges::find(experiment.gaps, bar.gap, &Gap::name);
    if (passer == gap.to || passer == gap.from)
      return "which is one of the two arms that define the bar's gap";
    if (const char* doubt = DoubtOfControl(ArmNamed(experiment, gap.from))) return doubt;
    control = gap.to;
  }
  if (control.empty()) return nullptr;
  if (const ArmSummary& held = *summary_of(control);
      bar.test == BarTest::kExactAtLeast && held.figures && held.figures->exact < 0.5) {
    return "whose control fails most questions";
  }
  if (const char* doubt = DoubtOfControl(ArmNamed(experiment, control))) return doubt;
  return DoubtBesideControl(summary, *summary_of(control), bar);
}

// An arm with `at = "each"` stands for one arm per layer, so names like "ARM-layer3" also match it.
bool HasArm(const Experiment& experiment, const std::string& name) {
  return std::ranges::any_of(experiment.arms, [&](const Arm& arm) {
    return arm.name == name || (IsTemplate(arm) && LayerNamed(name, arm.name + "-"));
  });
}

// Sets `outcome.reason` if the bar passes only thanks to arms that were added after it was set.
// `earlier` has the experiments that this one adds arms to, oldest first.
void NoteAddedArms(const Report& report, const ContextReport& context, BarOutcome& outcome,
                   const std::vector<Experiment>& earlier) {
  if (outcome.verdict != Verdict::kPass) return;
  for (const Experiment& experiment : earlier) {
    const auto bar = std::ranges::find(experiment.bars, outcome.bar, &Bar::name);
    if (bar == experiment.bars.end()) continue;
    if (bar->test == BarTest::kProbeAtLeast) return;
    bool added = false;
    bool doubted = false;
    for (const BarCount& count : outcome.counts) {
      if (count.met < outcome.needed) continue;
      const bool original = HasArm(experiment, count.name);
      if (original && DoubtAbout(report, context, outcome, count.name) == nullptr) return;
      (original ? doubted : added) = true;
    }
    if (added) {
      outcome.reason = doubted ? "met only by arms in doubt, or added after the bar was set"
                               : "met only by arms added after the bar was set";
    }
    return;
  }
}

// Finds the passed bars for which DoubtAbout() distrusts every arm that passes. Maps each reason
// for distrust to the arms that it applies to.
std::map<std::string, Names> DoubtedPassers(const Report& report) {
  std::map<std::string, Names> doubted;
  for (const ContextReport& context : report.contexts) {
    for (const BarOutcome& bar : context.bars) {
      if (bar.verdict != Verdict::kPass) continue;
      std::vector<std::pair<const char*, std::string>> passers;
      for (const BarCount& count : bar.counts) {
        if (count.met < bar.needed) continue;
        passers.emplace_back(DoubtAbout(report, context, bar, count.name), count.name);
      }
      if (std::ranges::any_of(passers, [](const auto& x) { return x.first == nullptr; })) continue;
      for (const auto& [doubt, name] : passers) doubted[doubt].insert(name);
    }
  }
  return doubted;
}

// Returns the arms that exceed a bar's limit on bits, and need memory besides the cache itself.
Names ChargedForScratch(const Report& report) {
  Names names;
  const Dimensions& dimensions = report.dimensions;
  for (const ContextReport& context : report.contexts) {
    for (const BarOutcome& bar : context.bars) {
      for (const std::string& name : bar.over_budget) {
        for (const Side side : {Side::kKeys, Side::kValues}) {
          const Arm& arm = ArmNamed(report.experiment, name);
          if (ScratchBits(arm, side, dimensions.caches, dimensions.shortest_length) > 0)
            names.insert(name);
        }
      }
    }
  }
  return names;
}

// Returns the bars that were skipped in a context whose verdict is PASS. It returns none if the
// experiment names one bar to decide the verdict.
Names SkippedBesideAPass(const Report& report) {
  Names skipped;
  for (const ContextReport& context : report.contexts) {
    if (context.verdict != Verdict::kPass || !report.experiment.verdict.empty()) continue;
    for (const BarOutcome& bar : context.bars) {
      if (bar.verdict == Verdict::kSkipped) skipped.insert(bar.bar);
    }
  }
  return skipped;
}

}  // namespace

bool HasQuantizer(const Arm& arm, const std::function<bool(const Quantizer*)>& test) {
  return std::ranges::any_of(QuantizersOf(arm, Side::kKeys), test) ||
         std::ranges::any_of(QuantizersOf(arm, Side::kValues), test);
}

void AddDoubts(Report& report, const std::vector<Experiment>& earlier) {
  const Experiment& experiment = report.experiment;
  std::vector<std::string>& warnings = report.warnings;
  std::ranges::move(WarningsOf(experiment), std::back_inserter(warnings));
  const auto warn = [&](const Names& names, fmt::format_string<std::string> text) {
    if (!names.empty()) warnings.push_back(fmt::format(text, Listed(names)));
  };

  for (ContextReport& context : report.contexts) {
    for (BarOutcome& outcome : context.bars) NoteAddedArms(report, context, outcome, earlier);
    const std::optional<double> share = ReferenceFails(context);
    if (!share) continue;
    warnings.push_back(fmt::format(
        "{}{}, with {:.0f}% exact, so this run shows nothing about answers", kReferenceFails,
        experiment.needles() ? fmt::format(" at context {}", context.condition.context) : "",
        100 * *share));
  }

  Names clamped;
  for (const SpanRow& row : report.spans) {
    if (row.clamped) clamped.insert(row.arm);
  }
  if (!clamped.empty()) warnings.push_back(ClampWarning(Listed(clamped)));

  for (const auto& [doubt, names] : DoubtedPassers(report)) {
    warnings.push_back(fmt::format("a PASS rests on {}, {}", Listed(names), doubt));
  }
  warn(ChargedForScratch(report),
       "beside the reading bits of {}, a budget counts the rounding errors that a ledger stores, "
       "and a second copy of a window that lacks demote = \"stored\"");
  warn(SkippedBesideAPass(report), "the PASS leaves out {}, which could not be applied to any arm");
}

}  // namespace kvlab
