#pragma once

#include <string>
#include <vector>

#include "client/search/search.h"
#include "common/reader/parser.h"

namespace kvlab {

// Returns the best arm for each budget. It is named "best", or "best-BITS" if there are several
// budgets.
std::vector<Arm> Winners(const Search& search);

// Says whether the search finished, was cut short, or ended before it had measured its best arms.
// `word` is for a table's column, and `sentence` is for people.
struct Ending {
  const char* word;
  const char* sentence;
};
Ending EndingOf(const Search& search);

std::string BestSoFarLine(const Search& search);

// Returns sentences on how the best arms were found and how large they are. These mention no times
// or ids, so that repeating a search writes an identical file.
std::vector<std::string> Remarks(const Search& search);

// Returns `draft` as a TOML file, with the best arms added and Remarks() as a comment at the top.
std::string WinnersToml(Draft draft, const Search& search);

}  // namespace kvlab
