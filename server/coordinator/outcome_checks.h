#pragma once

#include "common/job/lease.h"

namespace kvlab {

// Lets through a failure, or a finite result that fits the job. Throws kInternal for any other, or
// kBadInput if a prepared model's head size does not fit the experiment. For a prepared model, the
// experiment's layers must be resolved.
void CheckOutcome(const Outcome& outcome, JobKind kind, const Experiment& experiment);

}  // namespace kvlab
