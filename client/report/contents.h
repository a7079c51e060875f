#pragma once

#include <string>
#include <vector>

#include "client/report/document.h"
#include "client/stats/statistics.h"
#include "common/results/report.h"

namespace kvlab {

enum class ReportFormat { kHtml, kMarkdown, kSvg };

// Returns the file that `kvctl report` writes. `jobs` is read only for its failures.
std::string RenderReport(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics, ReportFormat format);

// These give the report's title and body separately, so that `kvctl web` can embed them in a page.
std::string ReportTitle(const ExperimentSummary& summary);
void AddReportBody(Document& document, const Report& report, const std::vector<JobStatus>& jobs,
                   const std::vector<ArmStatistics>& statistics);

}  // namespace kvlab
