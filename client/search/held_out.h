#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"
#include "client/search/search.h"

// Tests a search's winners (its best arms) on held-out samples, which had no part in choosing them.
namespace kvlab {

// Returns the winners and the arms that they are compared with: plain4, llama.cpp's q4_0 if it
// suits the model, and the best preset within each budget. With `ablations` and a single budget, it
// adds variants of the winner that each lack one feature, such as its windows and sinks.
std::vector<Arm> ArmsToReport(const Search& search, bool ablations);

// Returns an upper bound on the number of arms that ArmsToReport() returns.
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

// Returns an error message if a winner looked ahead or exceeded its budget in `run`, or else
// "". A Python quantizer can do either on new samples, even if it never did during the search.
std::string FaultOfWinners(const Search& search, const HeldOut& run);

// `stop` is a sentence that names the limit that stopped the search, or is empty if none did.
RenderedResults RenderHeldOut(const Search& search, const std::vector<HeldOut>& runs,
                              const std::string& stop, Format format);

}  // namespace kvlab
