#include "common/grids.h"

#include <array>

#include "common/error.h"
#include "common/grid_table.h"

namespace kvlab {

std::span<const GridInfo> Grids() {
#define KVLAB_GRID_INFO(name, Grid, ...) GridInfo{name, __VA_ARGS__},
  static constexpr std::array kGrids{KVLAB_GRIDS(KVLAB_GRID_INFO)};
#undef KVLAB_GRID_INFO
  return kGrids;
}

int GridIndex(std::string_view name) {
  for (size_t i = 0; i < Grids().size(); ++i) {
    if (Grids()[i].name == name) return static_cast<int>(i);
  }
  Refuse("this build has no grid named \"{}\"", name);
}

}  // namespace kvlab
