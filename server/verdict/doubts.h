#pragma once

#include <functional>

#include "common/results/report.h"

namespace kvlab {

// Whether any of the arm's quantizers, on either side and in any layer, passes `test`.
bool HasQuantizer(const Arm& arm, const std::function<bool(const Quantizer*)>& test);

// Adds a warning for everything in a judged report that may mislead its reader. `earlier` is as
// for Judge().
void AddDoubts(Report& report, const std::vector<Experiment>& earlier);

}  // namespace kvlab
