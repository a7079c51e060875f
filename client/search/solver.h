#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

struct Option {
  Assignment assignment;
  std::string flags;  // What tells an engine of it.
};

// One option is taken from each slot. Slots touch different layers or sides, so their bits add.
struct Menu {
  std::vector<std::vector<Option>> slots;
  std::string flags;  // In front of the options' own.
  std::string lead;   // Between the two, if an option has any.
};

// All that an engine can run.
struct Formats {
  std::vector<Menu> menus;
  std::vector<std::string>
      left_out;  // A sentence on each format that this model or card rules out.
};

// The KL that is expected of a choice in a layer.
using Cost = std::function<double(int layer, Part part, int number)>;

// The cheapest assignment of any menu within `budget` bits, if costs add.
std::optional<Option> Solve(const std::vector<Menu>& menus, const Catalog& catalog,
                            const Cost& cost, double budget);

// Infinite if there is no menu.
double LeastBits(const std::vector<Menu>& menus, const Catalog& catalog);

// Any choices in any layer, less those that another beats in both bits and cost.
Menu FreeMenu(const Catalog& catalog, const Cost& cost);

// One quantizer for all keys, and one for all values.
Menu UniformMenu(const Catalog& catalog);

Assignment InEveryLayer(const Catalog& catalog, Part part, int number);

}  // namespace kvlab
