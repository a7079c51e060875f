#pragma once

#include "common/job/status.h"
#include "server/store/store.h"

namespace kvlab {

// Estimates the share of the experiment that is done, and the seconds left, in `status`. It assumes
// that a job's time is proportional to its tokens, and that the same workers stay busy.
void EstimatePace(const Workload& load, int64_t scored, ExperimentStatus& status);

}  // namespace kvlab
