#pragma once

#include "common/results/report.h"

namespace kvlab {

// Takes a report that holds a checked experiment and its span and probe rows, in any order. Returns
// it with the rows sorted, each span row's gaps, and each condition's arms, bars and verdict,
// and with more warnings. `earlier` are the experiments that it extends, oldest first.
Report Judge(Report report, const std::vector<Experiment>& earlier = {});

}  // namespace kvlab
