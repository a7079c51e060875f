#include "server/verdict/added_arms.h"

#include <algorithm>

#include "common/layer_rules.h"

namespace kvlab {
namespace {

// An experiment that was never prepared still has its templates.
bool HasArm(const Experiment& experiment, const std::string& name) {
  return std::ranges::any_of(experiment.arms, [&](const Arm& arm) {
    return arm.name == name || (IsTemplate(arm) && name.starts_with(arm.name + "-layer"));
  });
}

void Note(BarOutcome& outcome, const std::vector<Experiment>& earlier) {
  if (outcome.verdict != Verdict::kPass) return;
  for (const Experiment& experiment : earlier) {
    const auto bar = std::ranges::find(experiment.bars, outcome.bar, &Bar::name);
    if (bar == experiment.bars.end()) continue;
    const auto passes = [&](const BarCount& count) {
      return count.met >= outcome.needed && HasArm(experiment, count.name);
    };
    if (bar->test != BarTest::kProbeAtLeast && std::ranges::none_of(outcome.counts, passes)) {
      outcome.reason = "met only by arms added after the bar was set";
    }
    return;
  }
}

}  // namespace

void NoteAddedArms(Report& report, const std::vector<Experiment>& earlier) {
  for (ContextReport& context : report.contexts) {
    for (BarOutcome& outcome : context.bars) Note(outcome, earlier);
  }
}

}  // namespace kvlab
