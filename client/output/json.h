#pragma once

#include <string>
#include <vector>

#include "client/stats/statistics.h"
#include "common/results/report.h"

namespace kvlab {

// Returns the output of `kvctl results --format json`. It has every table but layers and tokens.
std::string ReportAsJson(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics = {});

}  // namespace kvlab
