#pragma once

#include "client/output/table.h"
#include "common/report.h"

// A report's tables for programs. Their columns are listed in docs/commands.md.
namespace kvlab {

TextTable SpansTable(const Report& report);
TextTable ArmsTable(const Report& report);
TextTable ProbesTable(const Report& report);
TextTable BarsTable(const Report& report);

// The mean of an arm's `reported_kl`, if it has any.
std::optional<double> ReportedMean(const Arm& arm);

}  // namespace kvlab
