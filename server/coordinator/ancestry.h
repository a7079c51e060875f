#pragma once

#include <string>
#include <vector>

#include "server/store/store.h"

// Looks up the experiments that one extends or repeats, even if they have since been deleted.
namespace kvlab {

// The arms and bars of each experiment that experiment `id` extends, the oldest first.
std::vector<Experiment> ExtendedExperiments(Store& store, int64_t id, const Experiment& experiment);

// Compares the model's files with those that its bases ran on, and returns a warning for each base
// whose files differ. An experiment on other files is no repeat, so its `repeats` is cleared.
std::vector<std::string> CompareWithBases(Store& store, int64_t id, Experiment& experiment);

}  // namespace kvlab
