#pragma once

#include <vector>

#include "common/results/report.h"

namespace kvlab {

// Gives a `reason` to each bar that passes only through arms that an extension added after the bar
// was set. `earlier` are the experiments that the report's extends, oldest first; only their arms
// and bars are read.
void NoteAddedArms(Report& report, const std::vector<Experiment>& earlier);

}  // namespace kvlab
