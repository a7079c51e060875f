#pragma once

#include "common/results/report.h"

namespace kvlab {

// Why it may mislead that `passer` passes a bar, as a clause that follows its name. Null if there
// is no cause to think so.
const char* DoubtAbout(const Report& report, const ContextReport& context,
                       const BarOutcome& outcome, const std::string& passer);

// Adds to a judged report's warnings what its experiment, its results and its passes give cause
// for.
void AddDoubts(Report& report);

}  // namespace kvlab
