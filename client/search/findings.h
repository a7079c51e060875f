#pragma once

#include <string>
#include <vector>

#include "client/search/search.h"
#include "common/reader/parser.h"

// What a search has found so far, as arms, as sentences and as an experiment file.
namespace kvlab {

// Returns the best arm for each budget, named "best", or "best-BITS" if there are several.
std::vector<Arm> Winners(const Search& search);

// How far the search has got, as a word for tables and a sentence for people.
struct Ending {
  const char* word;
  const char* sentence;
};
Ending EndingOf(const Search& search);

std::string BestSoFarLine(const Search& search);

// Returns sentences on how the winners were found and what they take. They hold no time and no id,
// so that equal searches write equal files.
std::vector<std::string> Remarks(const Search& search);

// Returns the draft's file with the winners before its arms, and Remarks() as its first comment.
std::string WinnersToml(Draft draft, const Search& search);

// Returns a sentence on how well each layer's KL was predicted, or "" if that was not measured.
std::string ForecastLine(const std::vector<std::pair<double, double>>& forecasts);

}  // namespace kvlab
