#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/report/markup.h"

namespace kvlab {

struct HeatMap {
  std::string description;
  std::string across;  // What the columns are.
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  std::vector<std::vector<std::optional<double>>> values;  // [rows][columns]; empty: not run.
  bool logarithmic = true;                                 // A value of 0 or less has no colour.
};

// Each cell shows its value if all have room for theirs. The map has at least one column.
Drawing DrawHeatMap(const HeatMap& map);

}  // namespace kvlab
