#pragma once

#include "common/results/report.h"

namespace kvlab {

// Completes a report that has only a validated experiment and its raw result rows. It sorts the
// rows, summarizes each arm, judges the bars and adds warnings. `earlier` has the experiments that
// this one adds arms to, oldest first.
Report Judge(Report report, const std::vector<Experiment>& earlier = {});

}  // namespace kvlab
