#include "engine/blocks/sigmoid_router.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlab {
namespace {

// Returns all the indices of `scores`. The first `count` are those of the highest scores, best
// first, and the rest are in no particular order.
std::vector<int32_t> BestFirst(std::span<const float> scores, int count) {
  std::vector<int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + count, {},
                            [&](int32_t i) { return std::pair(-scores[i], i); });
  return order;
}

// Ranks the groups of experts by the sum of their two best scores. Outside the best
// `chosen_groups`, every score is set to -infinity.
void KeepBestGroups(const SigmoidRouting& routing, std::span<float> scores) {
  const size_t size = scores.size() / routing.groups;
  std::vector<float> merits(routing.groups);
  for (size_t group = 0; group < merits.size(); ++group) {
    float best[2] = {};
    std::ranges::partial_sort_copy(scores.subspan(group * size, size), best, std::greater());
    merits[group] = best[0] + best[1];
  }
  const std::vector<int32_t> order = BestFirst(merits, routing.chosen_groups);
  for (const int32_t group : std::span(order).subspan(routing.chosen_groups))
    std::ranges::fill(scores.subspan(group * size, size), -INFINITY);
}

}  // namespace

void RouteBySigmoid(const ExpertsSpec& spec, std::span<const float> logits,
                    std::span<const float> bias, RoutedTokens& routed) {
  const SigmoidRouting& routing = spec.sigmoid.value();
  std::vector<float> scores(spec.count);
  for (; !logits.empty(); logits = logits.subspan(spec.count)) {
    bool finite = true;
    for (int i = 0; i < spec.count; ++i) {
      finite = finite && std::isfinite(logits[i]) && std::isfinite(bias[i]);
      scores[i] = finite ? Sigmoid(logits[i]) + bias[i] : 0;
    }
    if (routing.chosen_groups < routing.groups) KeepBestGroups(routing, scores);
    std::vector<int32_t> chosen = BestFirst(scores, spec.chosen);
    chosen.resize(spec.chosen);
    float sum = 1e-20F;
    for (const int32_t expert : chosen) sum += Sigmoid(logits[expert]);
    for (const int32_t expert : chosen) {
      const float weight = Sigmoid(logits[expert]) / (routing.normalizes ? sum : 1);
      routed.chosen.push_back(expert);
      routed.weights.push_back(finite ? weight * routing.factor : NAN);
    }
  }
}

}  // namespace kvlab
