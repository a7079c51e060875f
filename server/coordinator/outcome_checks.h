#pragma once

#include "common/job/lease.h"

namespace kvlab {

// Validates what a worker sent. Throws kInternal if a result is not finite or does not match the
// job, and kBadInput if the experiment does not fit the model's head size. Only a batch's first
// result is checked. For a prepare job, `experiment` must have been through ResolveLayers().
void CheckOutcome(const Outcome& outcome, JobKind kind, const Experiment& experiment);

}  // namespace kvlab
