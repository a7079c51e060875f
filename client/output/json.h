#pragma once

#include <string>
#include <vector>

#include "client/stats/statistics.h"
#include "common/results/report.h"

namespace kvlab {

// Returns what `kvctl results --format json` prints: all but the per-layer and per-token tables.
std::string ReportAsJson(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics = {});

}  // namespace kvlab
