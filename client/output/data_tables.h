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

// What a `match_bits` came to.
struct MatchedWindow {
  std::string arm;
  int64_t context = 0;
  std::string side;
  std::string match_bits;
  int64_t recent = 0;
};

// Empty until the experiment is prepared.
std::vector<MatchedWindow> MatchedWindows(const Report& report);

}  // namespace kvlab
