#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {

// Keeps the tokens whose keys have the smallest norms.
Scorer KeyNormScorer(Arena& /*arena*/, const AttentionShape& /*shape*/) {
  return [](const EvictionInput& input, int head) {
    Scores scores = input.Norms(Side::kKeys, head);
    for (double& score : scores) score = -score;
    return scores;
  };
}

}  // namespace kvlab
