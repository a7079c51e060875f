#pragma once

#include "common/job/lease.h"

namespace kvlab {

// Accepts a failure, or a finite result that fits the job; of a batch it reads only the first. It
// throws kInternal for any other, or kBadInput if the experiment does not fit the prepared model's
// head size. To check a Prepared, the experiment's layers must be resolved.
void CheckOutcome(const Outcome& outcome, JobKind kind, const Experiment& experiment);

}  // namespace kvlab
