#pragma once

#include <span>

#include "client/search/solver.h"

namespace kvlab {

// An inference engine that a search can keep to.
struct Target {
  const char* name;
  // All that it can run on the catalog's model, which has `layer_count` layers with or without a
  // cache. Its formats are added to the catalog.
  std::vector<Menu> (*menus)(Catalog& catalog, int layer_count);
  const char* caveat;  // What its flags need of the build or the card.
};

std::span<const Target> Targets();

}  // namespace kvlab
