#pragma once

#include <cstdint>
#include <span>

#include "common/job/job.h"
#include "engine/pass/job_monitor.h"
#include "engine/pass/workspace.h"

namespace kvlab {

// Each scored token's figures from two passes' final hidden states, [scored, hidden]. Runs as the
// monitor's current stage. A reference logit of -inf adds nothing to KL. It is a failure if the arm
// alone has one, or a true token.
TokenFigures ScorePasses(Workspace& workspace, const Matrix& reference, const Matrix& arm,
                         std::span<const int32_t> true_ids, JobMonitor& monitor);

}  // namespace kvlab
