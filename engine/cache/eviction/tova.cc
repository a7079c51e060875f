#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {

// TOVA keeps the context's last token and the tokens that it attends to most, summed over heads.
Scorer TovaScorer(Arena& arena, const AttentionShape& shape) {
  double* const sums = arena.Take<double>(shape.kv_heads * shape.length);
  return [sums, scores = Scores()](const EvictionInput& input, int head) mutable {
    if (head > 0) return scores;
    const Scores received =
        input.cache.AttentionReceived(input.projections, {input.context - 1, input.context}, sums);
    scores.assign(input.context, 0);
    scores.back() = kAlwaysKept;
    for (int64_t row = 0; row < std::ssize(received); row += input.cache.size()) {
      for (int64_t t = 0; t < input.context; ++t) scores[t] += received[row + t];
    }
    return scores;
  };
}

}  // namespace kvlab
