#pragma once

#include <optional>
#include <vector>

#include "common/report.h"

namespace kvlab {

// Takes a report that holds a checked experiment and its span and probe rows, in any order. Returns
// it with the rows sorted, each span row's gaps, and each condition's arms, bars and verdict,
// and with more warnings. `head_dim` and `cache_layers` are known once the experiment is prepared.
Report Judge(Report report, std::optional<int> head_dim, const std::vector<int>& cache_layers = {});

}  // namespace kvlab
