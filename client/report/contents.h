#pragma once

#include <string>
#include <vector>

#include "client/stats/statistics.h"
#include "common/results/report.h"

// What `kvctl report` writes.
namespace kvlab {

enum class ReportFormat { kHtml, kMarkdown, kSvg };

// `statistics` are of the report's spans. `jobs` need hold only the failed ones.
std::string RenderReport(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics, ReportFormat format);

}  // namespace kvlab
