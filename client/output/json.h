#pragma once

#include <string>
#include <vector>

#include "client/output/table.h"
#include "common/report.h"

namespace kvlab {

std::string TableAsJson(const TextTable& table);

std::string ComparisonAsJson(const TextTable& spans, const TextTable& summary,
                             const std::vector<std::string>& notes);

// The frozen experiment, its verdicts, its failed jobs and all four tables, as one object.
std::string ReportAsJson(const Report& report, const std::vector<JobStatus>& jobs);

}  // namespace kvlab
