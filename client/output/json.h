#pragma once

#include <string>
#include <vector>

#include "client/stats/statistics.h"
#include "common/results/report.h"

namespace kvlab {

// The frozen experiment, its verdicts, its failed jobs and every table but `layers` and `tokens`,
// as one object.
std::string ReportAsJson(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics = {});

}  // namespace kvlab
