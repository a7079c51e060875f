#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/experiment/experiment.h"
#include "engine/blocks/attention.h"

namespace kvlab {

// Writes the context's keys or values as [kv_heads, context, head_dim].
using ReadContext = std::function<void(Side, std::span<float>)>;
// A script's scores, [kv_heads, context].
using ScoreByScript = std::function<std::vector<double>(const ReadContext&)>;

// Scores the context's tokens for eviction, from the cache as its last query sees it. The layer has
// no window. docs/answers.md defines the methods.
class TokenScorer {
 public:
  TokenScorer(Arena& arena, const AttentionShape& shape, const Eviction& eviction);

  // [kv_heads, context]; the highest stay.
  std::vector<double> Score(AttentionLayer& layer, const ScoreByScript& script);

 private:
  using Scores = std::vector<double>;
  using TileStep = std::function<void(const TokenRange& tile, const Matrix& rows)>;

  // Hands one head's context to `step`, in fp32.
  void ForEachTile(Side side, int head, const TileStep& step) const;
  // Each token's product with its row of what `partner` makes of its tile. [context]
  Scores Dots(Side side, int head, const std::function<Matrix(const Matrix&)>& partner) const;
  Scores Lengths(Side side, int head) const;
  Scores Unlikeness(int head) const;
  // From the context's last `queries`, [kv_heads, span].
  Scores Received(int64_t queries) const;
  Scores LastAttention() const;
  Scores PooledAttention() const;
  void SumQueryMoments() const;
  Scores ExpectedAttention(int head) const;
  Scores ByMethod(const ScoreByScript& script) const;

  const Eviction& eviction_;
  AttentionShape shape_;
  Matrix rows_;       // [tile, head_dim]
  Matrix products_;   // [tile, head_dim]
  Matrix columns_;    // [head_dim + 1, tile]
  Matrix form_;       // [head_dim + 1, head_dim]: a matrix, then a vector.
  Matrix moments_;    // [heads, head_dim + 1, head_dim + 1], of queries with a 1 appended.
  float* dots_;       // [span]
  double* received_;  // [kv_heads, span]
  AttentionLayer* layer_ = nullptr;
  Backend* backend_ = nullptr;
  int64_t context_ = 0;
};

// For each KV head, the context tokens that go, ascending. Each head keeps `kept`; if `adaptive`,
// it is sure of only a fifth of that, and the best scores of any head take the other places.
std::vector<std::vector<int32_t>> ChooseDropped(std::vector<double> scores, int heads, int64_t kept,
                                                bool adaptive);

}  // namespace kvlab
