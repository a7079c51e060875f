#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/quantizer.h"
#include "worker/model/layer_weights.h"
#include "worker/model/workspace.h"

namespace kvlab {

// Room for one side of a layer's cache, [span, kv_heads, head_dim].
Heads TakeCacheCopy(Arena& arena, const PassShape& shape);
// Such a copy as [kv_heads, span, head_dim] on the host.
void DownloadCacheCopy(Backend& backend, const Heads& copy, std::span<float> values);
// [tile, heads * head_dim]
Matrix TakeHeadRows(Arena& arena, const PassShape& shape, int64_t heads);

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

// A second copy of the keys or the values, which a query sees for the tokens in its window.
struct RecentCopy {
  Window window;
  Heads copy;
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

  const Matrix& output_weight() const { return weights_.attention.output.weight; }

  const std::optional<RecentCopy>& window(Side side) const {
    return side == Side::kKeys ? recent_keys_ : recent_values_;
  }
  void SetWindow(Side side, const RecentCopy& recent) {
    (side == Side::kKeys ? recent_keys_ : recent_values_) = recent;
  }

  // Puts the cache's keys as they are before RoPE, unquantized, or turns what stands there by then.
  // They must be turned when a query reads them, and no tile may have been mixed yet.
  void SetKeysBeforeRope(bool before);
  // Applies RoPE to another copy of the span's keys.
  void TurnKeys(const Heads& copy);

  // The queries of a tile that has yet to be mixed, [tile, heads, head_dim]. Valid until the next
  // call of this or of Mix().
  Heads Queries(const TokenRange& tile);

  // The attention that each token gets from `queries`, [kv_heads, span]. `call` gives all else.
  std::vector<double> Received(ReceivedCall call, const TokenRange& queries);

  // Adds the layer's output to `residual`, the rows of `tile`.
  void Mix(const TokenRange& tile, const Matrix& residual);

 private:
  // The tile's keys before RoPE and its values, in the scratch.
  std::pair<Heads, Heads> ProjectCache(const TokenRange& tile);
  void FillCache(const TokenRange& tile);
  // [tile, heads, head_dim], twice as wide with gates.
  Heads ProjectQueries(const TokenRange& tile, const Matrix& residual);
  void Attend(const Heads& queries, int64_t first_query, const Heads& out);
  void NormalizeHeads(const Heads& x, const float* norm);
  void ApplyRope(const Heads& x, int64_t first_position);

  Workspace& workspace_;
  const LayerWeights& weights_;
  int index_;
  LayerCache cache_;
  AttentionScratch scratch_;
  bool keys_before_rope_ = false;
  std::optional<RecentCopy> recent_keys_;
  std::optional<RecentCopy> recent_values_;
};

}  // namespace kvlab
