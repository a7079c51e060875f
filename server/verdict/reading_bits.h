#pragma once

#include "common/results/report.h"

namespace kvlab {

// Results of release 0.2.0 and earlier have no reading bits. This gives them the most that
// their arm can have held on their sample.
void InferReadingBits(const Prepared& prepared, Report& report);

}  // namespace kvlab
