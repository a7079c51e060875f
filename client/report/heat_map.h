#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/report/markup.h"

namespace kvlab {

struct HeatMap {
  std::string description;
  std::string across;  // The title of the horizontal axis, such as "Layer".
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  // The cells, as [row][column]. A cell is empty if it has not been measured.
  std::vector<std::vector<std::optional<double>>> values;
  bool logarithmic = true;  // On this log scale, cells with values of 0 or less get no colour.
};

// Draws the map, which must have a column. The cells show their numbers only if all of them fit.
Drawing DrawHeatMap(const HeatMap& map);

}  // namespace kvlab
