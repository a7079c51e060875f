#pragma once

#include <vector>

#include "client/plan/plan.h"

// The engine's memory plan, for all of an experiment's jobs. Its layers must be resolved.
namespace kvlab {

// Returns the memory needed on each kind of device, assuming a CPU with this machine's cores.
std::vector<MemoryNeed> MemoryNeeds(const Experiment& experiment, const PlannedModel& model);

// Returns how well the experiment's most demanding job fits in that worker's memory.
Fit FitOn(const WorkerIdentity& worker, const Experiment& experiment, const PlannedModel& model);

}  // namespace kvlab
