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
  std::string separator;  // It goes between the two, if any option has flags.
};

// Everything that an engine can run.
struct Formats {
  std::vector<Knapsack> knapsacks;
  std::vector<std::string> left_out;  // Why the model or the card rules other formats out.
};

// The KL that is expected of a choice in a layer.
using Cost = std::function<double(int layer, Part part, int number)>;

// The assignment with the least total cost within `budget` bits, over all the knapsacks.
std::optional<Option> Solve(const std::vector<Knapsack>& knapsacks, const Catalog& catalog,
                            const Cost& cost, double budget);

// The fewest bits that any solution takes, or infinity if there is no knapsack.
double LeastBits(const std::vector<Knapsack>& knapsacks, const Catalog& catalog);

// Each side of each layer may take any choice that is Pareto-optimal in bits and cost.
Knapsack PerLayerKnapsack(const Catalog& catalog, const Cost& cost);

// One quantizer for all keys, and one for all values.
Knapsack UniformKnapsack(const Catalog& catalog);

Assignment InEveryLayer(const Catalog& catalog, Part part, int number);

}  // namespace kvlab
