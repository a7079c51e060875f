#include "common/quantizer/grids.h"

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/quantizer/grid_table.h"

namespace kvlab {

std::span<const GridInfo> Grids() {
#define KVLAB_GRID_INFO(name, Grid, ...) GridInfo{name, __VA_ARGS__},
  static constexpr std::array kGrids{KVLAB_GRIDS(KVLAB_GRID_INFO)};
#undef KVLAB_GRID_INFO
  return kGrids;
}

std::vector<std::string> GridNames() {
  std::vector<std::string> names{std::string(kNoGrid)};
  for (const GridInfo& grid : Grids()) names.emplace_back(grid.name);
  names.emplace_back(kTrellisGrid);
  return names;
}

int GridIndex(std::string_view name) {
  for (size_t i = 0; i < Grids().size(); ++i) {
    if (Grids()[i].name == name) return static_cast<int>(i);
  }
  Refuse("this build has no grid named \"{}\"", name);
}

GridInfo GridNamed(std::string_view name) {
  const auto grid = std::ranges::find(Grids(), name, &GridInfo::name);
  return grid == Grids().end() ? GridInfo{} : *grid;
}

}  // namespace kvlab
