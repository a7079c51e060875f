#include <numeric>

#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {

// StreamingLLM keeps the latest tokens.
Scorer StreamingLlmScorer(Arena& /*arena*/, const AttentionShape& /*shape*/) {
  return [](const EvictionInput& input, int /*head*/) {
    Scores positions(input.context);
    std::iota(positions.begin(), positions.end(), 0.0);
    return positions;
  };
}

}  // namespace kvlab
