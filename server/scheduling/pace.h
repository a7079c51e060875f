#pragma once

#include "common/job/status.h"
#include "server/store/store.h"

namespace kvlab {

// Sets `fraction` and `seconds_left` from the status's running jobs and the work done so far. It
// takes a job's time to be in proportion to its tokens, and the running workers to stay.
void EstimatePace(const Workload& load, int64_t scored, ExperimentStatus& status);

}  // namespace kvlab
