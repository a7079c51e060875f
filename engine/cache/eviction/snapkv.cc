#include <numeric>

#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {

// SnapKV keeps the context's last `window` tokens, and the earlier tokens that those attend to
// most. An earlier token's score is the attention summed over the `pool` tokens centred on it.
Scorer SnapKvScorer(Arena& arena, const AttentionShape& shape) {
  double* const sums = arena.Take<double>(shape.kv_heads * shape.length);
  return [sums, received = Scores()](const EvictionInput& input, int head) mutable {
    const int64_t edge = std::max<int64_t>(input.context - input.eviction.window, 0);
    if (head == 0)
      received = input.cache.AttentionReceived(input.projections, {edge, input.context}, sums);
    const double* own = &received[head * input.cache.size()];
    const int reach = input.eviction.pool / 2;
    Scores scores(input.context);
    for (int64_t t = 0; t < input.context; ++t) {
      const TokenRange pool = TokenRange{t - reach, t + reach + 1}.Within({0, edge});
      scores[t] = t < edge ? std::accumulate(own + pool.begin, own + pool.end, 0.0)
                           : kAlwaysKept + static_cast<double>(t);
    }
    return scores;
  };
}

}  // namespace kvlab
