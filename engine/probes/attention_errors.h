#pragma once

#include <vector>

#include "engine/blocks/layer_view.h"

namespace kvlab {

// Measures the errors that compressed caches ("trials") cause in the residual stream just after one
// layer's attention. The same few queries serve every trial. The trials' outputs are projected
// together, since one trial has too few rows to keep a GPU busy.
class AttentionErrors {
 public:
  // `queries` is the most queries that Begin() gets, and `trials` how many trials are expected.
  AttentionErrors(Arena& arena, const AttentionShape& shape, int64_t queries, int64_t trials);

  // Attends over the layer's exact cache from the tokens `queries`.
  void Begin(const LayerView& layer, const TokenRange& queries);
  // Attends over `trial`, whose memory may be reused as soon as this returns.
  void Add(const CacheView& trial);
  // Returns each trial's error, in the order in which they were added.
  std::vector<SquaredError> Finish();

 private:
  std::vector<TokenRange> TilesOf(int64_t rows) const {
    return Tiles({0, rows}, layer_->shape().tile);
  }
  // Projects the waiting trials, and returns their rows of `projected_`.
  Matrix Project();
  // Records the errors of the waiting trials.
  void Measure();
  // Returns the sum of squares of each trial's rows, for the first `trials` in `differences_`.
  std::vector<double> SumsOfSquares(int64_t trials) const;

  int64_t batch_;  // The most trials that wait to be projected.
  Heads queries_;
  Matrix attended_;     // [batch_ * queries, heads * head_dim], one trial after another.
  Matrix projected_;    // [batch_ * queries, hidden]
  Matrix differences_;  // The same shape, in fp32.
  float* squares_;      // One for each of those rows.
  Matrix exact_;        // [queries, hidden]: the exact cache's projected output.

  const LayerView* layer_ = nullptr;
  int64_t first_ = 0;  // The position of the first query.
  int64_t waiting_ = 0;
  double size_ = 0;  // The squared norm of the exact residual stream after the attention.
  std::vector<SquaredError> errors_;
};

}  // namespace kvlab
