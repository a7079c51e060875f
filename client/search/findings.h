#pragma once

#include <string>
#include <vector>

#include "client/search/search.h"
#include "common/reader/parser.h"

// What a search has found so far, as arms, as sentences and as an experiment file.
namespace kvlab {

// The best arm for each budget, under its leader's name.
std::vector<Arm> Winners(const Search& search);

// How far the search has got, as a word for tables and a sentence for people.
struct Ending {
  const char* word;
  const char* sentence;
};
Ending EndingOf(const Search& search);

std::string BestSoFarLine(const Search& search);

// Sentences on how the winners were found and what they take. They hold no time and no id, so that
// equal searches write equal files.
std::vector<std::string> Remarks(const Search& search);

// The draft's file with the winners in front of its arms, and Remarks() as its first comment.
std::string WinnersToml(Draft draft, const Search& search);

// How well the surveys predicted each layer's KL. Empty if that was never measured.
std::string ForecastLine(const std::vector<std::pair<double, double>>& forecasts);

}  // namespace kvlab
