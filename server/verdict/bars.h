#pragma once

#include <vector>

#include "common/results/report.h"
#include "server/verdict/context_results.h"

namespace kvlab {

// Judges a bar. The verdict is OPEN until the unfinished spans can no longer change it. If the bar
// limits bits per value, an arm cannot pass it until the arm's final size is known.
BarOutcome JudgeBar(const Bar& bar, const ContextResults& results);

// Returns the verdict of the bar that `experiment.verdict` names, or else the worst of all bars'
// verdicts. Skipped bars are ignored.
Verdict OverallVerdict(const Experiment& experiment, const std::vector<BarOutcome>& bars);

}  // namespace kvlab
