#pragma once

#include "common/experiment.h"

namespace kvlab {

// Refuses an experiment that has no meaning, whatever the model.
void CheckExperiment(const Experiment& experiment);

}  // namespace kvlab
