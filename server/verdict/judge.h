#pragma once

#include <optional>
#include <vector>

#include "common/results/report.h"

namespace kvlab {

// Takes a report that holds a checked experiment and its span and probe rows, in any order. Returns
// it with the rows sorted, each span row's gaps, and each condition's arms, bars and verdict,
// and with more warnings. `caches` is empty until the experiment is prepared.
Report Judge(Report report, const CacheShapes& caches);

}  // namespace kvlab
