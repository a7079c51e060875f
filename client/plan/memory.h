#pragma once

#include <vector>

#include "client/plan/plan.h"

// Estimates the memory that an experiment needs. The experiment must have been through
// ResolveLayers().
namespace kvlab {

// Returns the memory needed on each kind of device. The figure for a CPU assumes that it has as
// many cores as this machine.
std::vector<MemoryNeed> MemoryNeeds(const Experiment& experiment, const PlannedModel& model);

// Returns a WorkerPlan in which only `worker`, `fit` and `keeps_weights` are filled in.
WorkerPlan FitOn(const WorkerIdentity& worker, const Experiment& experiment,
                 const PlannedModel& model);

}  // namespace kvlab
