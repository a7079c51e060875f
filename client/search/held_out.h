#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"
#include "client/search/search.h"

// The test of a search's winners on held-out samples, which had no part in choosing them.
namespace kvlab {

// Returns the winners, plain4 and the best presets. With `ablations` and a single budget, it adds
// copies of the winner that each have one kind of setting removed.
std::vector<Arm> ArmsToReport(const Search& search, bool ablations);

// The most arms that ArmsToReport() can give.
size_t CountArmsToReport(size_t budgets, bool ablations);

// Returns experiments that run `arms` on the first `samples` held-out samples: one on plain text,
// and one for each recall depth.
std::vector<PrepareJob> HeldOutExperiments(const Search& search, const std::vector<Arm>& arms,
                                           size_t samples, const std::string& file_text);

// The results of one experiment from HeldOutExperiments().
struct HeldOut {
  std::string condition;
  Report report;
  std::vector<SpanTokens> tokens;
};

// Returns a sentence on which winner used later tokens or went over its budget in the run, or "". A
// script can do either, even if it did not while the search chose.
std::string FaultOfWinners(const Search& search, const HeldOut& run);

// Returns what `kvctl search` prints: the winner's layers, the runs' table, remarks and warnings.
RenderedResults RenderHeldOut(const Search& search, const std::vector<HeldOut>& runs,
                              Format format);

}  // namespace kvlab
