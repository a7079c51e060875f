#include "client/search/solver.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlab {
namespace {

// Of partial sums that lie within this share of the budget, only the cheapest goes on.
constexpr int kBitSteps = 4096;

// Sums of the same bits in another order differ by about 1e-15.
constexpr double kBitsRounding = 1e-12;

struct Priced {
  double bits = 0;
  double cost = 0;
  int number = 0;
  int before = 0;  // Of a partial sum: the place of the one that it extends.
};

// By rising bits and falling cost.
std::vector<Priced> Unbeaten(std::vector<Priced> all) {
  std::ranges::stable_sort(all, {}, [](const Priced& x) { return std::pair(x.bits, x.cost); });
  std::vector<Priced> front;
  for (const Priced& one : all) {
    if (front.empty() || one.cost < front.back().cost) front.push_back(one);
  }
  return front;
}

double ExactBits(const Catalog& catalog) { return catalog.BitsOf(Assignment(catalog.layers())); }

// Each option's bits are what it adds to those of an exact cache, and so are negative.
std::vector<Priced> PriceSlot(const std::vector<Option>& slot, const Catalog& catalog,
                              const Cost& cost) {
  std::vector<Priced> options;
  const double exact = ExactBits(catalog);
  for (const auto& [assignment, flags] : slot) {
    Priced priced{catalog.BitsOf(assignment) - exact, 0, static_cast<int>(options.size())};
    for (int layer = 0; layer < catalog.layers(); ++layer) {
      for (const Part part : kParts) {
        if (const int number = assignment[layer][part]) priced.cost += cost(layer, part, number);
      }
    }
    options.push_back(priced);
  }
  return Unbeaten(std::move(options));
}

// A multiple-choice knapsack, slot by slot. `room` is the bits that may be added to the fewest.
// Each stage has the unbeaten sums over the slots so far.
std::vector<std::vector<Priced>> SumSlots(const std::vector<std::vector<Priced>>& slots,
                                          double room) {
  std::vector<std::vector<Priced>> stages{{Priced{}}};
  for (const std::vector<Priced>& slot : slots) {
    std::vector<Priced> steps(kBitSteps + 1, {INFINITY, INFINITY});
    const std::vector<Priced>& sums = stages.back();
    for (int before = 0; before < std::ssize(sums); ++before) {
      for (const Priced& option : slot) {
        const Priced sum{sums[before].bits + (option.bits - slot.front().bits),
                         sums[before].cost + option.cost, option.number, before};
        if (sum.bits > room) break;
        Priced& step = steps[static_cast<size_t>(sum.bits / (room + kBitsRounding) * kBitSteps)];
        if (sum.cost < step.cost) step = sum;
      }
    }
    stages.push_back(Unbeaten(std::move(steps)));
  }
  return stages;
}

Option Combine(const Menu& menu, const std::vector<std::vector<Priced>>& stages, int layers) {
  Option whole{Assignment(layers)};
  size_t place = stages.back().size() - 1;
  for (size_t slot = menu.slots.size(); slot-- > 0;) {
    const Priced& sum = stages[slot + 1][place];
    const Option& option = menu.slots[slot][sum.number];
    for (int layer = 0; layer < layers; ++layer) {
      for (const Part part : kParts)
        whole.assignment[layer][part] += option.assignment[layer][part];
    }
    whole.flags.insert(0, option.flags);
    place = sum.before;
  }
  whole.flags = menu.flags + (whole.flags.empty() ? "" : menu.lead + whole.flags);
  return whole;
}

}  // namespace

std::optional<Option> Solve(const std::vector<Menu>& menus, const Catalog& catalog,
                            const Cost& cost, double budget) {
  std::optional<Option> best;
  double least = INFINITY;
  for (const Menu& menu : menus) {
    std::vector<std::vector<Priced>> slots;
    double room = budget + kBitsRounding - ExactBits(catalog);
    for (const std::vector<Option>& slot : menu.slots)
      room -= slots.emplace_back(PriceSlot(slot, catalog, cost)).front().bits;
    if (room < 0) continue;
    const std::vector<std::vector<Priced>> stages = SumSlots(slots, room);
    if (stages.back().back().cost >= least) continue;
    least = stages.back().back().cost;
    best = Combine(menu, stages, catalog.layers());
  }
  return best;
}

double LeastBits(const std::vector<Menu>& menus, const Catalog& catalog) {
  double least = INFINITY;
  for (const Menu& menu : menus) {
    double bits = ExactBits(catalog);
    for (const std::vector<Option>& slot : menu.slots)
      bits += PriceSlot(slot, catalog, [](int, Part, int) { return 0.0; }).front().bits;
    least = std::min(least, bits);
  }
  return least;
}

Menu FreeMenu(const Catalog& catalog, const Cost& cost) {
  Menu menu;
  for (int layer = 0; layer < catalog.layers(); ++layer) {
    for (const Part side : kParts) {
      std::vector<Priced> all;
      for (const int number : catalog.NumbersOf(side))
        all.push_back(
            {catalog.ShareOfBits(layer, side, number), cost(layer, side, number), number});
      std::vector<Option>& slot = menu.slots.emplace_back();
      for (const Priced& kept : Unbeaten(std::move(all)))
        slot.emplace_back(Option{Assignment(catalog.layers())}).assignment[layer][side] =
            kept.number;
    }
  }
  return menu;
}

Menu UniformMenu(const Catalog& catalog) {
  Menu menu;
  for (const Part side : kParts) {
    std::vector<Option>& slot = menu.slots.emplace_back();
    for (const int number : catalog.NumbersOf(side))
      slot.push_back({InEveryLayer(catalog, side, number)});
  }
  return menu;
}

Assignment InEveryLayer(const Catalog& catalog, Part part, int number) {
  Assignment assignment(catalog.layers());
  for (auto& layer : assignment) layer[part] = number;
  return assignment;
}

}  // namespace kvlab
