#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/search/search.h"
#include "common/reader/overrides.h"

namespace kvlab {

// The flags of `kvctl search`.
struct SearchFlags {
  std::vector<double> bits;
  std::vector<double> cache_gib;
  std::optional<int64_t> at;
  std::optional<double> minutes;
  std::optional<int64_t> trials;
  int64_t seed = 1;
  const Target* target = nullptr;
  std::optional<std::string> card;
};

// Refuses what has no meaning, whatever the model.
void CheckSearchFlags(const SearchFlags& flags);

Pricing PricingOf(const SearchFlags& flags, const Dimensions& dimensions);
Goal GoalOf(const SearchFlags& flags, const Pricing& pricing);

// The depths at which a search plants a copy: the experiment's and a far one, unless it is told not
// to.
std::vector<double> DepthsToSearch(const Experiment& experiment, const Overrides& overrides);

}  // namespace kvlab
