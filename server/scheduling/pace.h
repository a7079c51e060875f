#pragma once

#include "common/job/status.h"
#include "server/store/store.h"

namespace kvlab {

// Sets `status.fraction`, the share of the experiment that is done, and `status.seconds_left` if
// that can be estimated yet. It assumes that a job's time is proportional to its tokens, and that
// the same workers stay busy.
void EstimatePace(const Workload& load, int64_t scored, ExperimentStatus& status);

}  // namespace kvlab
