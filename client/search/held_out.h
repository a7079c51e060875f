#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"
#include "client/search/search.h"

// The test of a search's winners on held-out samples, which had no part in choosing them.
namespace kvlab {

// The winners, plain4 and the best presets. With `ablations` and a single budget, there are also
// copies of the winner that each lack one kind of setting.
std::vector<Arm> ArmsToReport(const Search& search, bool ablations);

// The most arms that ArmsToReport() can give.
size_t CountArmsToReport(size_t budgets, bool ablations);

// An experiment for each condition, which runs `arms` on the first so many held-out samples.
std::vector<PrepareJob> HeldOutExperiments(const Search& search, const std::vector<Arm>& arms,
                                           size_t samples, const std::string& file_text);

// The results of one of those experiments.
struct HeldOut {
  std::string condition;
  Report report;
  std::vector<SpanTokens> tokens;
};

// Says which winner looked ahead or went over its budget in the run, or is empty. A script can do
// that although it did not while the search chose.
std::string FaultOfWinners(const Search& search, const HeldOut& run);

// What `kvctl search` prints: the winner's layers, the table of the runs, remarks and warnings.
RenderedResults RenderHeldOut(const Search& search, const std::vector<HeldOut>& runs,
                              Format format);

}  // namespace kvlab
