#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

struct Option {
  Assignment assignment;
  std::string flags;  // The flags that select this option in an inference engine, such as vLLM.
};

// A multiple-choice knapsack problem: a solution takes one option from each group. No two groups
// cover the same layer's keys or the same layer's values, so their bits add up.
struct Knapsack {
  std::vector<std::vector<Option>> groups;
  std::string flags;      // An inference engine's flags that every solution needs.
  std::string separator;  // Goes between `flags` and the chosen options' flags, if they have any.
};

// All the cache formats that an inference engine supports, as the solutions of some knapsacks.
struct Formats {
  std::vector<Knapsack> knapsacks;
  std::vector<std::string> left_out;  // Messages on formats that this model or GPU cannot use.
};

// Returns the KL that is expected from catalog choice `number` in a layer's keys or values.
using Cost = std::function<double(int layer, Part part, int number)>;

// Returns the solution, from any of the knapsacks, that has the lowest `cost` within `budget` bits.
// Returns nothing if no solution fits the budget.
std::optional<Option> Solve(const std::vector<Knapsack>& knapsacks, const Catalog& catalog,
                            const Cost& cost, double budget);

// Returns the fewest bits that any solution takes, or infinity if there is no knapsack.
double LeastBits(const std::vector<Knapsack>& knapsacks, const Catalog& catalog);

// One quantizer for all keys, and one for all values.
using PartFormats = std::array<Choice, kParts.size()>;

// Returns the problem of choosing a quantizer for each layer's keys and for its values. If
// `formats` is given, the only choices are its quantizer for that side, at any number of bits, and
// no quantization.
Knapsack PerLayerKnapsack(const Catalog& catalog, const Cost& cost,
                          const std::optional<PartFormats>& formats = {});

// Returns one quantizer for the keys and one for the values, which are the best if layers may
// differ only in their number of bits. `free` is the solution in which each layer may use any
// quantizer. The cost of `free` is used to estimate how much KL one bit is worth.
PartFormats BestFormats(const Catalog& catalog, const Cost& cost, const Assignment& free);

// Returns the sum of the costs of an assignment's choices.
double CostOf(const Assignment& assignment, const Cost& cost);

// Returns the problem of choosing one quantizer for all keys, and one for all values.
Knapsack UniformKnapsack(const Catalog& catalog);

Assignment InEveryLayer(const Catalog& catalog, Part part, int number);

}  // namespace kvlab
