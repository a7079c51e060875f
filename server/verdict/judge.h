#pragma once

#include <optional>

#include "common/report.h"

namespace kvlab {

// Takes a report that holds a checked experiment and its span and probe rows, in any order. Returns
// it with the rows sorted, each span row's gaps, and each context's arms, bars and verdict.
// `head_dim` is known once the experiment is prepared.
Report Judge(Report report, std::optional<int> head_dim);

}  // namespace kvlab
