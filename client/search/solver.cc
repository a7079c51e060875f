#include "client/search/solver.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlab {
namespace {

// The number of buckets into which partial solutions are sorted by their bits. Only the solution
// with the lowest cost in each bucket is kept.
constexpr int kBitSteps = 4096;

// The tolerance in comparing sums of bits, whose rounding depends on the order of addition.
constexpr double kBitsRounding = 1e-12;

struct Priced {
  double bits = 0;
  double cost = 0;
  int number = 0;
  int before = 0;  // For a partial solution, the index of the one that it extends.
};

// Returns the Pareto-optimal entries, sorted by rising bits and so by falling cost.
std::vector<Priced> ParetoOptimal(std::vector<Priced> all) {
  std::ranges::stable_sort(all, {}, [](const Priced& x) { return std::pair(x.bits, x.cost); });
  std::vector<Priced> front;
  for (const Priced& one : all) {
    if (front.empty() || one.cost < front.back().cost) front.push_back(one);
  }
  return front;
}

double ExactBits(const Catalog& catalog) { return catalog.BitsOf(Assignment(catalog.layers())); }

// Returns the cost and bits of the group's Pareto-optimal options. Bits are given as the change
// from an uncompressed cache, so an option that saves memory has negative bits.
std::vector<Priced> PriceGroup(const std::vector<Option>& group, const Catalog& catalog,
                               const Cost& cost) {
  std::vector<Priced> options;
  options.reserve(group.size());
  const double exact = ExactBits(catalog);
  for (const auto& [assignment, flags] : group) {
    options.push_back({catalog.BitsOf(assignment) - exact, CostOf(assignment, cost),
                       static_cast<int>(options.size())});
  }
  return ParetoOptimal(std::move(options));
}

// Solves the knapsack by dynamic programming. Element i of the result holds the Pareto-optimal
// solutions for the first i groups. `room` is the budget minus the smallest solution's bits.
std::vector<std::vector<Priced>> SumGroups(const std::vector<std::vector<Priced>>& groups,
                                           double room) {
  std::vector<std::vector<Priced>> stages{{Priced{}}};
  for (const std::vector<Priced>& group : groups) {
    std::vector<Priced> steps(kBitSteps + 1, {INFINITY, INFINITY});
    const std::vector<Priced>& sums = stages.back();
    for (int before = 0; before < std::ssize(sums); ++before) {
      for (const Priced& option : group) {
        const Priced sum{sums[before].bits + (option.bits - group.front().bits),
                         sums[before].cost + option.cost, option.number, before};
        if (sum.bits > room) break;
        Priced& step = steps[static_cast<size_t>(sum.bits / (room + kBitsRounding) * kBitSteps)];
        if (sum.cost < step.cost) step = sum;
      }
    }
    stages.push_back(ParetoOptimal(std::move(steps)));
  }
  return stages;
}

Option Combine(const Knapsack& knapsack, const std::vector<std::vector<Priced>>& stages,
               int layers) {
  Option whole{Assignment(layers)};
  size_t place = stages.back().size() - 1;
  for (size_t group = knapsack.groups.size(); group-- > 0;) {
    const Priced& sum = stages[group + 1][place];
    const Option& option = knapsack.groups[group][sum.number];
    for (int layer = 0; layer < layers; ++layer) {
      for (const Part part : kParts)
        whole.assignment[layer][part] += option.assignment[layer][part];
    }
    whole.flags.insert(0, option.flags);
    place = sum.before;
  }
  whole.flags = knapsack.flags + (whole.flags.empty() ? "" : knapsack.separator + whole.flags);
  return whole;
}

}  // namespace

std::optional<Option> Solve(const std::vector<Knapsack>& knapsacks, const Catalog& catalog,
                            const Cost& cost, double budget) {
  std::optional<Option> best;
  double least = INFINITY;
  for (const Knapsack& knapsack : knapsacks) {
    std::vector<std::vector<Priced>> groups;
    double room = budget + kBitsRounding - ExactBits(catalog);
    for (const std::vector<Option>& group : knapsack.groups)
      room -= groups.emplace_back(PriceGroup(group, catalog, cost)).front().bits;
    if (room < 0) continue;
    const std::vector<std::vector<Priced>> stages = SumGroups(groups, room);
    if (stages.back().back().cost >= least) continue;
    least = stages.back().back().cost;
    best = Combine(knapsack, stages, catalog.layers());
  }
  return best;
}

double LeastBits(const std::vector<Knapsack>& knapsacks, const Catalog& catalog) {
  double least = INFINITY;
  for (const Knapsack& knapsack : knapsacks) {
    double bits = ExactBits(catalog);
    for (const std::vector<Option>& group : knapsack.groups)
      bits += PriceGroup(group, catalog, [](int, Part, int) { return 0.0; }).front().bits;
    least = std::min(least, bits);
  }
  return least;
}

double CostOf(const Assignment& assignment, const Cost& cost) {
  double sum = 0;
  for (int layer = 0; layer < std::ssize(assignment); ++layer) {
    for (const Part part : kParts) {
      if (const int number = assignment[layer][part]) sum += cost(layer, part, number);
    }
  }
  return sum;
}

PartFormats BestFormats(const Catalog& catalog, const Cost& cost, const Assignment& free) {
  // Each extra bit per value divides KL by about 4, so KL falls at a rate of ln(4) * KL per bit.
  const double worth = std::log(4) * CostOf(free, cost);
  PartFormats best;
  for (const Part part : kParts) {
    // One entry for each group of quantizers that differ only in bits. For each layer, it holds the
    // lowest `cost + worth * ShareOfBits()` that the group, or no quantization, achieves.
    std::vector<std::pair<Choice, std::vector<double>>> formats;
    for (const int number : catalog.NumbersOf(part)) {
      if (number == 0) continue;
      const Choice format = catalog[number].Format();
      auto found = std::ranges::find(formats, format, [](const auto& one) { return one.first; });
      if (found == formats.end())
        found = formats.insert(found, {format, std::vector<double>(catalog.layers(), INFINITY)});
      for (int layer = 0; layer < catalog.layers(); ++layer) {
        found->second[layer] = std::min(
            {found->second[layer], worth * catalog.ShareOfBits(layer, part, 0),
             cost(layer, part, number) + worth * catalog.ShareOfBits(layer, part, number)});
      }
    }
    const auto loss = [](const auto& one) {
      return std::reduce(one.second.begin(), one.second.end());
    };
    if (!formats.empty()) best[part] = std::ranges::min(formats, {}, loss).first;
  }
  return best;
}

Knapsack PerLayerKnapsack(const Catalog& catalog, const Cost& cost,
                          const std::optional<PartFormats>& formats) {
  std::array<std::vector<int>, kParts.size()> numbers;
  for (const Part side : kParts) {
    numbers[side] = catalog.NumbersOf(side);
    std::erase_if(numbers[side], [&](int number) {
      return formats && number != 0 && catalog[number].Format() != (*formats)[side];
    });
  }
  Knapsack knapsack;
  for (int layer = 0; layer < catalog.layers(); ++layer) {
    for (const Part side : kParts) {
      std::vector<Priced> all;
      for (const int number : numbers[side])
        all.push_back(
            {catalog.ShareOfBits(layer, side, number), cost(layer, side, number), number});
      std::vector<Option>& group = knapsack.groups.emplace_back();
      for (const Priced& kept : ParetoOptimal(std::move(all)))
        group.emplace_back(Option{Assignment(catalog.layers())}).assignment[layer][side] =
            kept.number;
    }
  }
  return knapsack;
}

Knapsack UniformKnapsack(const Catalog& catalog) {
  Knapsack knapsack;
  for (const Part side : kParts) {
    std::vector<Option>& group = knapsack.groups.emplace_back();
    for (const int number : catalog.NumbersOf(side))
      group.push_back({InEveryLayer(catalog, side, number)});
  }
  return knapsack;
}

Assignment InEveryLayer(const Catalog& catalog, Part part, int number) {
  Assignment assignment(catalog.layers());
  for (auto& layer : assignment) layer[part] = number;
  return assignment;
}

}  // namespace kvlab
