#pragma once

#include <string>
#include <vector>

#include "client/report/document.h"
#include "client/stats/statistics.h"
#include "common/results/report.h"

// What `kvctl report` writes.
namespace kvlab {

enum class ReportFormat { kHtml, kMarkdown, kSvg };

// Returns the contents of the report's file. Of `jobs`, only the failed ones are used.
std::string RenderReport(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics, ReportFormat format);

// The report's title and body, for a web page that shows more than the report.
std::string ReportTitle(const ExperimentSummary& summary);
void AddReportBody(Document& document, const Report& report, const std::vector<JobStatus>& jobs,
                   const std::vector<ArmStatistics>& statistics);

}  // namespace kvlab
