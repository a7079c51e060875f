#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/architectures/config.h"

namespace kvlab {

// The experts that were chosen for some tokens, and the weight of each choice. Both are [tokens,
// ExpertsSpec::chosen].
struct RoutedTokens {
  std::vector<int32_t> chosen;
  std::vector<float> weights;
};

// Routes tokens on the host as `spec.sigmoid` says, and appends them to `routed`. `logits` is
// [tokens, experts]. An expert's `bias` is added to its score for the choice, but not for its
// weight. The lower index wins a tie, and any non-finite input makes the token's weights NaN.
void RouteBySigmoid(const ExpertsSpec& spec, std::span<const float> logits,
                    std::span<const float> bias, RoutedTokens& routed);

}  // namespace kvlab
