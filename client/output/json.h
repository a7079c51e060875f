#pragma once

#include <string>
#include <vector>

#include "client/output/table.h"
#include "client/stats/statistics.h"
#include "common/report.h"

namespace kvlab {

std::string TableAsJson(const TextTable& table);

std::string ComparisonAsJson(const TextTable& spans, const TextTable& summary,
                             const std::vector<std::string>& notes);

// The frozen experiment, its verdicts, its failed jobs and every table but `tokens`, as one object.
std::string ReportAsJson(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics = {});

}  // namespace kvlab
