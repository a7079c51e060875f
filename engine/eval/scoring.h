#pragma once

#include <vector>

#include "engine/eval/pass_input.h"
#include "engine/pass/job_monitor.h"
#include "engine/pass/workspace.h"

namespace kvlab {

// Computes each sample's KL and other per-token figures from the final hidden states of the
// reference and the arm, each [scored tokens, hidden]. It reports progress in the monitor's current
// stage. A logit of -inf in the reference adds nothing to KL. The job fails if a logit is -inf in
// the arm alone, or for the token that really comes next.
std::vector<TokenFigures> ScorePasses(Workspace& workspace, const Matrix& reference,
                                      const Matrix& arm, const PassInput& input,
                                      JobMonitor& monitor);

}  // namespace kvlab
