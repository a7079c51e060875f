#pragma once

#include <functional>

#include "common/results/report.h"

namespace kvlab {

// Whether `test` is true of any of the arm's quantizers, for keys or values, in any layer.
bool HasQuantizer(const Arm& arm, const std::function<bool(const Quantizer*)>& test);

// Adds a warning for each result in `report` that may mislead a reader. Its bars must already be
// judged. `earlier` has the experiments that this one adds arms to, oldest first.
void AddDoubts(Report& report, const std::vector<Experiment>& earlier);

}  // namespace kvlab
