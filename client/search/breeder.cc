#include "client/search/breeder.h"

#include <algorithm>
#include <cmath>

#include "common/base/split_mix.h"

namespace kvlab {

double Breeder::ChanceOf(Part part, int edit) const {
  double tried = 1;
  double used = 0.5;
  for (const Child& child : children_) {
    if (child.choice.part != part || child.edit != edit) continue;
    ++tried;
    used += child.used ? 1 : 0;
  }
  return used / tried;
}

std::vector<Choice> Breeder::Propose(const std::vector<Assignment>& in_use, size_t count) {
  std::map<int, int> uses;
  for (const Assignment& assignment : in_use) {
    for (const auto& layer : assignment) {
      for (const int number : layer) ++uses[number];
    }
  }
  uses.erase(0);
  for (Child& child : children_) child.used |= uses.contains(catalog_.Find(child.choice));

  std::vector<std::pair<double, Child>> offers;
  for (const auto& [number, layers] : uses) {
    const Choice& parent = catalog_[number];
    for (int edit = 0; edit < Space::CountEdits(); ++edit) {
      const std::optional<Choice> choice = space_.Edited(parent, edit);
      if (!choice || catalog_.Find(*choice) != 0) continue;
      const double luck =
          1 + static_cast<double>(SplitMix64(state_ += kSplitMixStep) % 1024) / 1024;
      offers.push_back({std::sqrt(layers) * luck, {*choice, edit}});
    }
  }
  // Each pick counts as a try of its edit, so a round spreads over many edits.
  std::vector<Choice> picks;
  while (picks.size() < count && !offers.empty()) {
    const auto best = std::ranges::max_element(offers, {}, [&](const auto& offer) {
      return offer.first * ChanceOf(offer.second.choice.part, offer.second.edit);
    });
    if (std::ranges::count(children_, best->second.choice, &Child::choice) == 0)
      picks.push_back(children_.emplace_back(best->second).choice);
    offers.erase(best);
  }
  return picks;
}

}  // namespace kvlab
