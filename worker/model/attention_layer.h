#pragma once

#include "common/quantizer.h"
#include "worker/model/layer_weights.h"
#include "worker/model/workspace.h"

namespace kvlab {

// One layer's keys and values for the whole span, each [span, kv_heads, head_dim].
struct LayerCache {
  LayerCache(Arena& arena, const PassShape& shape);

  const Heads& side(Side side) const { return side == Side::kKeys ? keys : values; }

  Heads keys;
  Heads values;
};

struct AttentionScratch {
  AttentionScratch(Arena& arena, const PassShape& shape);

  Matrix key_value;  // [tile, 2 * kv_heads * head_dim]
  Matrix query;      // [tile, heads * head_dim], twice as wide with gates.
  Matrix out;        // [tile, heads * head_dim]
  float* log_sum;    // [tile, heads]
};

// An attention layer's turn in a pass. The cache is filled for the whole span before any query
// reads it, so a quantizer in between may look along the tokens.
class AttentionLayer {
 public:
  // Fills the cache from the residual stream.
  AttentionLayer(Workspace& workspace, const LayerWeights& weights, int index);

  int index() const { return index_; }
  Workspace& workspace() const { return workspace_; }
  const LayerCache& cache() const { return cache_; }

  // Adds the layer's output to `residual`, the rows of `tile`.
  void Mix(const TokenRange& tile, const Matrix& residual);

 private:
  void FillCache(const TokenRange& tile);
  void NormalizeAndRotate(const Heads& x, const float* norm, int64_t first_position);

  Workspace& workspace_;
  const LayerWeights& weights_;
  int index_;
  LayerCache cache_;
  AttentionScratch scratch_;
};

}  // namespace kvlab
