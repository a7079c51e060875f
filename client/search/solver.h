#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

struct Option {
  Assignment assignment;
  std::string flags;  // The command-line flags that select it in an engine.
};

// A multiple-choice knapsack problem: a solution takes one option from each group. The groups cover
// different layers or sides, so their bits add up.
struct Knapsack {
  std::vector<std::vector<Option>> groups;
  std::string flags;      // These flags come before those of the options.
  std::string separator;  // It goes between `flags` and the options' flags, if there are any.
};

// Everything that an engine can run.
struct Formats {
  std::vector<Knapsack> knapsacks;
  std::vector<std::string> left_out;  // Why the model or the card rules other formats out.
};

// Returns the KL that is expected from catalog choice `number` in a layer's keys or values.
using Cost = std::function<double(int layer, Part part, int number)>;

// Returns the cheapest solution of any knapsack within `budget` bits, or nothing if none fits.
std::optional<Option> Solve(const std::vector<Knapsack>& knapsacks, const Catalog& catalog,
                            const Cost& cost, double budget);

// Returns the fewest bits that any solution takes, or infinity if there is no knapsack.
double LeastBits(const std::vector<Knapsack>& knapsacks, const Catalog& catalog);

// Returns the problem in which each side of each layer takes any Pareto-optimal choice.
Knapsack PerLayerKnapsack(const Catalog& catalog, const Cost& cost);

// Returns the problem of choosing one quantizer for all keys, and one for all values.
Knapsack UniformKnapsack(const Catalog& catalog);

Assignment InEveryLayer(const Catalog& catalog, Part part, int number);

}  // namespace kvlab
