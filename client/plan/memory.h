#pragma once

#include <vector>

#include "client/plan/plan.h"

// The engine's memory plan, for all of an experiment's jobs. Its layers must be resolved.
namespace kvlab {

// For each kind of device. The CPU is taken to have as many cores as this machine.
std::vector<MemoryNeed> MemoryNeeds(const Experiment& experiment, const PlannedModel& model);

// How the job that fits worst would run on that worker.
Fit FitOn(const WorkerIdentity& worker, const Experiment& experiment, const PlannedModel& model);

}  // namespace kvlab
