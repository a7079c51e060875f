#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"
#include "client/stats/statistics.h"

// The tables `stats` and `layers`. Their columns are listed in docs/reference/results.md.
namespace kvlab {

TextTable StatsTable(const Report& report, const std::vector<ArmStatistics>& statistics);
TextTable LayersTable(const Report& report);

// Returns the main columns of `stats` for one context length and recall depth, rounded for people.
TextTable StatsOfCondition(const Report& report, const ContextReport& context,
                           const std::vector<ArmStatistics>& statistics);

// Renders every StatsOfCondition() table of the report. `format` is kTable or kMarkdown.
std::string StatsForPeople(const Report& report, const std::vector<ArmStatistics>& statistics,
                           Format format);

// Returns a line for each reason that some arms have no confidence intervals.
std::vector<std::string> NoIntervalLines(const std::vector<ArmStatistics>& statistics);

}  // namespace kvlab
