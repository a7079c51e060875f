#pragma once

#include <string>
#include <vector>

#include "server/store/store.h"

// An experiment can extend an earlier one (add arms to it) or repeat it (run it again). These
// functions look up such earlier experiments, even deleted ones.
namespace kvlab {

// Returns the chain of experiments that `id` extends, oldest first, with only their arms and bars.
std::vector<Experiment> ExtendedExperiments(Store& store, int64_t id, const Experiment& experiment);

// Returns a warning if experiment `id` ran on other model files than an experiment that it extends
// or repeats. A run on other files is not a true repeat, so `experiment.repeats` is then cleared.
std::vector<std::string> CompareWithBases(Store& store, int64_t id, Experiment& experiment);

}  // namespace kvlab
