#pragma once

#include <string>
#include <vector>

#include "client/search/search.h"
#include "client/stats/statistics.h"
#include "common/reader/parser.h"

// What a search hands back: a file, and a report on samples that it never saw.
namespace kvlab {

// "best", or one name for each of several budgets.
std::string WinnerName(const std::vector<Leader>& leaders, const Leader& leader);

// How far a search has got.
struct Ending {
  const char* word;
  const char* sentence;
};
Ending EndingOf(const Search& search);

// The draft's file with the winners in front of its arms. `remarks` become its first comment.
std::string WinnersToml(Draft draft, const std::vector<Leader>& leaders,
                        const std::vector<std::string>& remarks);

// The winners, plain4 and the best presets. With `ablations`, a single winner also comes without
// each of its kinds of setting.
std::vector<Arm> ArmsToReport(const Search& search, bool ablations);

// The most that it gives.
size_t CountArmsToReport(size_t budgets, bool ablations);

// One condition's run of those arms.
struct HeldOut {
  std::string condition;
  Report report;
  std::vector<SpanTokens> tokens;
};

// The figures of each arm that has run on all samples, and its KL against its controls' with paired
// intervals.
TextTable HeldOutTable(const Search& search, const std::vector<HeldOut>& runs, bool for_people);

// How well the cheap figure did. Empty if it was never put to the test.
std::string ForecastLine(const std::vector<std::pair<double, double>>& forecasts);

}  // namespace kvlab
