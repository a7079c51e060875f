#include "server/verdict/added_arms.h"

#include <algorithm>

#include "common/experiment/layers.h"
#include "server/verdict/doubts.h"

namespace kvlab {
namespace {

// An experiment that was never prepared still has its templates.
bool HasArm(const Experiment& experiment, const std::string& name) {
  return std::ranges::any_of(experiment.arms, [&](const Arm& arm) {
    return arm.name == name || (IsTemplate(arm) && LayerNamed(name, arm.name + "-"));
  });
}

void Note(const Report& report, const ContextReport& context, BarOutcome& outcome,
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

}  // namespace

void NoteAddedArms(Report& report, const std::vector<Experiment>& earlier) {
  for (ContextReport& context : report.contexts) {
    for (BarOutcome& outcome : context.bars) Note(report, context, outcome, earlier);
  }
}

}  // namespace kvlab
