#include "client/commands/search_flags.h"

#include <algorithm>

#include "client/search/cards.h"
#include "common/experiment/check_scope.h"
#include "common/experiment/quantizer_checks.h"

namespace kvlab {
namespace {

constexpr size_t kMostBudgets = 16;
constexpr double kUsualDepth = 0.1;
constexpr double kFarDepth = 0.15;  // No window of a search reaches it.

}  // namespace

void CheckSearchFlags(const SearchFlags& flags) {
  const CheckScope scope;
  if (flags.bits.empty() == flags.cache_gib.empty()) Refuse("give one of --bits and --cache-gib");
  if (!flags.cache_gib.empty() && !flags.at) Refuse("--cache-gib needs --at TOKENS");
  if (flags.bits.size() + flags.cache_gib.size() > kMostBudgets)
    Refuse("a search takes at most {} budgets", kMostBudgets);
  if (flags.card && flags.target == nullptr) Refuse("--card needs --for ENGINE");
  CapabilityOf(flags.card.value_or(kDefaultCard));
  // An engine that ignores a model's windows stores each of their values many times over.
  const int64_t most_bits = flags.target == nullptr ? kUnquantizedBits : kMaxSpanTokens;
  for (const double bits : flags.bits) scope.InRange("--bits", bits, 0, most_bits);
  for (const double gib : flags.cache_gib) scope.InRange("--cache-gib", gib, 0, 1 << 20);
  if (flags.at) scope.InRange("--at", *flags.at, 2, kMaxSpanTokens);
  if (flags.minutes) scope.InRange("--minutes", *flags.minutes, 0.01, 1 << 20);
  if (flags.trials) scope.InRange("--trials", *flags.trials, 0, INT64_MAX);
  scope.InRange("--seed", flags.seed, 0, INT64_MAX);
}

Pricing PricingOf(const SearchFlags& flags, const Dimensions& dimensions) {
  return Pricing(dimensions, flags.at, flags.target,
                 flags.bits.empty() ? 0 : std::ranges::min(flags.bits));
}

Goal GoalOf(const SearchFlags& flags, const Pricing& pricing) {
  Goal goal{flags.bits, flags.target, CapabilityOf(flags.card.value_or(kDefaultCard)),
            static_cast<uint64_t>(flags.seed)};
  const double exact = pricing.PriceOf({}).value();
  for (const double gib : flags.cache_gib)
    goal.budgets.push_back(std::min(gib / pricing.GibPerBit(), exact));
  std::ranges::sort(goal.budgets);
  // Those that would share a name.
  const auto repeats = std::ranges::unique(goal.budgets, {},
                                           [](double bits) { return fmt::format("{:.4g}", bits); });
  goal.budgets.erase(repeats.begin(), repeats.end());
  return goal;
}

std::vector<double> DepthsToSearch(const Experiment& experiment, const Overrides& overrides) {
  const Spans& spans = experiment.spans;
  std::vector<double> depths = spans.recall;
  const auto is_far = [](double depth) { return depth <= kFarDepth; };
  if (experiment.has_answers() || (depths.empty() && overrides.recall) ||
      std::ranges::any_of(depths, is_far))
    return depths;
  depths.push_back(kUsualDepth);
  if (spans.contexts[0] >= spans.scored) return depths;
  Refuse(
      "a search plants a copy of the {} scored tokens in the context, which has {}; give a longer "
      "--context, or --recall none",
      spans.scored, spans.contexts[0]);
}

}  // namespace kvlab
