#pragma once

#include "common/job/status.h"
#include "server/store/store.h"

namespace kvlab {

// Sets `status.fraction` and `status.seconds_left`. It assumes that a job's time is proportional to
// its tokens, and that the number of busy workers will not change.
void EstimatePace(const Workload& load, int64_t scored, ExperimentStatus& status);

}  // namespace kvlab
