#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"
#include "client/stats/statistics.h"

// The tables `stats` and `layers`. Their columns are listed in docs/reference/results.md.
namespace kvlab {

TextTable StatsTable(const Report& report, const std::vector<ArmStatistics>& statistics);
TextTable LayersTable(const Report& report);

// A few of the columns, rounded for people.
TextTable StatsOfCondition(const Report& report, const ContextReport& context,
                           const std::vector<ArmStatistics>& statistics);

// That table for each condition. `format` is kTable or kMarkdown.
std::string StatsForPeople(const Report& report, const std::vector<ArmStatistics>& statistics,
                           Format format);

// A line for each reason that some arms have no intervals.
std::vector<std::string> NoIntervalLines(const std::vector<ArmStatistics>& statistics);

}  // namespace kvlab
