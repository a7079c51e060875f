#pragma once

#include <vector>

#include "engine/eval/pass_input.h"
#include "engine/pass/job_monitor.h"
#include "engine/pass/workspace.h"

namespace kvlab {

// Each sample's figures from two passes' final hidden states, [scored, hidden]. Runs as the
// monitor's current stage. A reference logit of -inf adds nothing to KL. The job fails if only the
// arm gives a token a logit of -inf, or if a true token has one.
std::vector<TokenFigures> ScorePasses(Workspace& workspace, const Matrix& reference,
                                      const Matrix& arm, const PassInput& input,
                                      JobMonitor& monitor);

}  // namespace kvlab
