#include "client/search/mutator.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/split_mix.h"

namespace kvlab {

double Mutator::ChanceOf(Part part, int edit) const {
  double tried = 1;
  double used = 0.5;
  for (const Mutation& mutation : tried_) {
    if (mutation.choice.part != part || mutation.edit != edit) continue;
    ++tried;
    used += mutation.used ? 1 : 0;
  }
  return used / tried;
}

std::vector<Choice> Mutator::Propose(const std::vector<Assignment>& in_use, size_t count) {
  std::map<int, int> uses;
  for (const Assignment& assignment : in_use) {
    for (const auto& layer : assignment) {
      for (const int number : layer) ++uses[number];
    }
  }
  uses.erase(0);
  for (Mutation& mutation : tried_) mutation.used |= uses.contains(catalog_.Find(mutation.choice));

  std::vector<std::pair<double, Mutation>> offers;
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
  // Picking an edit lowers its ChanceOf(), so the picks are spread over many kinds of edit.
  std::vector<Choice> picks;
  while (picks.size() < count && !offers.empty()) {
    const auto best = std::ranges::max_element(offers, {}, [&](const auto& offer) {
      return offer.first * ChanceOf(offer.second.choice.part, offer.second.edit);
    });
    if (std::ranges::count(tried_, best->second.choice, &Mutation::choice) == 0)
      picks.push_back(tried_.emplace_back(best->second).choice);
    offers.erase(best);
  }
  return picks;
}

}  // namespace kvlab
