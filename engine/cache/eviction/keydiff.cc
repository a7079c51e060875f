#include <numeric>

#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {

// KeyDiff keeps the most unusual keys: those with the lowest cosine similarity to the anchor, which
// is the sum of all the head's keys after each is normalized to length 1.
Scorer KeyDiffScorer(Arena& arena, const AttentionShape& shape) {
  static constexpr double kLeastNorm = 1e-12;
  const Matrix anchor = arena.TakeMatrix(Type::kF32, 1, shape.width(Side::kKeys));
  return [=](const EvictionInput& input, int head) {
    Backend& backend = input.backend();
    std::vector<float> inverse_norms;
    for (const double norm : input.Norms(Side::kKeys, head))
      inverse_norms.push_back(static_cast<float>(1 / std::max(norm, kLeastNorm)));
    UploadAll(backend, inverse_norms, input.dots);
    backend.Zero(anchor.data, anchor.bytes());
    input.ForEachTile(Side::kKeys, head, [&](const TokenRange& tile, const Matrix& keys) {
      const Matrix factors{input.dots + tile.begin, Type::kF32, keys.rows, 1, 1};
      backend.AddOuterProducts(AsHeads(factors), AsHeads(keys), AsHeads(anchor));
    });
    const std::vector<float> sum = DownloadFloats(backend, anchor);
    const double norm = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
    Scores scores = input.Dots(Side::kKeys, head, [&](const Matrix& keys) {
      return Matrix{anchor.data, Type::kF32, keys.rows, keys.cols, /*stride=*/0};
    });
    for (int64_t t = 0; t < input.context; ++t)
      scores[t] *= -inverse_norms[t] / std::max(norm, kLeastNorm);
    return scores;
  };
}

}  // namespace kvlab
