#pragma once

#include <string>
#include <vector>

#include "client/report/document.h"
#include "client/stats/statistics.h"
#include "common/results/report.h"

// What `kvctl report` writes.
namespace kvlab {

enum class ReportFormat { kHtml, kMarkdown, kSvg };

// `statistics` are of the report's spans. `jobs` need hold only the failed ones.
std::string RenderReport(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics, ReportFormat format);

// Its two parts, for a page that has more.
std::string ReportTitle(const ExperimentSummary& summary);
void AddReportBody(Document& document, const Report& report, const std::vector<JobStatus>& jobs,
                   const std::vector<ArmStatistics>& statistics);

}  // namespace kvlab
