#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"
#include "client/stats/statistics.h"

// `kvctl results --table stats` and `--table layers`. docs/reference/results.md lists the columns.
namespace kvlab {

TextTable StatsTable(const Report& report, const std::vector<ArmStatistics>& statistics);
TextTable LayersTable(const Report& report);

// Returns the main statistics of each arm, rounded, at one context length and recall depth.
TextTable StatsOfCondition(const Report& report, const ContextReport& context,
                           const std::vector<ArmStatistics>& statistics);

// Renders every StatsOfCondition() table of the report. `format` is kTable or kMarkdown.
std::string StatsForPeople(const Report& report, const std::vector<ArmStatistics>& statistics,
                           Format format);

// Returns a line for each reason that some arms have no confidence intervals.
std::vector<std::string> NoIntervalLines(const std::vector<ArmStatistics>& statistics);

}  // namespace kvlab
