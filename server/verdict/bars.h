#pragma once

#include <vector>

#include "common/results/report.h"
#include "server/verdict/context_results.h"

namespace kvlab {

// Judges a bar, which is PASS or FAIL as soon as the missing spans cannot change that. Under a
// budget of bits, an arm whose bits are not known yet is counted, but only keeps the bar OPEN.
BarOutcome JudgeBar(const Bar& bar, const ContextResults& results);

// The verdict of the bar that decides, or else of all bars together. Skipped bars decide nothing.
Verdict OverallVerdict(const Experiment& experiment, const std::vector<BarOutcome>& bars);

}  // namespace kvlab
