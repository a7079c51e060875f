#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/blocks/block.h"

namespace kvlab {

// Room for one side of a layer's cache, [span, kv_heads, head_dim].
Heads TakeCacheCopy(Arena& arena, const AttentionShape& shape);
// Such a copy as [kv_heads, span, head_dim] on the host.
void DownloadCacheCopy(Backend& backend, const Heads& copy, std::span<float> values);
// [tile, heads * head_dim]
Matrix TakeHeadRows(Arena& arena, const AttentionShape& shape, int64_t heads);

// The cache is filled for a whole stretch before any query reads it, so a quantizer in between may
// look along the tokens. Outside this class, a cache's tokens are counted from the stretch's start.
class AttentionLayer final : public Block {
 public:
  AttentionLayer(WeightList& weights, const AttentionSpec& spec, int index);

  ArenaSizes Sizes(const PassShape& shape) const override;
  Work Count(int64_t length, int64_t wanted) const override;
  // Projecting a span's last `queries`, and attending with them `passes` times. A pass over the
  // keys alone is a half.
  Work CountQueries(int64_t length, int64_t queries, double passes) const;

  // Begin() then fills the cache for that stretch from the residual stream.
  void Cover(const Stretch& stretch) { stretch_ = stretch; }
  void Begin(Workspace& workspace) override;
  void Add(const TokenRange& tile, const Matrix& residual) override;

  int index() const { return index_; }
  const AttentionSpec& spec() const { return spec_; }
  const Linear& key_value() const { return key_value_; }
  const Linear& output() const { return output_; }

  // All below is for the time between Begin() and the first Add() to the stream itself.

  Workspace& workspace() const { return *workspace_; }
  const Stretch& stretch() const { return stretch_; }
  const AttentionShape& shape() const { return shape_; }
  TokenRange scored_queries() const { return workspace_->shape().scored_queries(); }
  const LayerCache& cache() const { return cache_; }

  const std::optional<RecentCopy>& window(Side side) const {
    return side == Side::kKeys ? cache_.recent_keys : cache_.recent_values;
  }
  void SetWindow(Side side, const RecentCopy& recent) {
    (side == Side::kKeys ? cache_.recent_keys : cache_.recent_values) = recent;
  }
  void SetDropped(const uint8_t* dropped) { cache_.dropped = dropped; }
  void ForgetWindowsAndDropped() { cache_ = {cache_.keys, cache_.values}; }

  // Puts the cache's keys as they are before RoPE, unquantized, or turns what stands there by then.
  // They must be turned when a query reads them.
  void SetKeysBeforeRope(bool before);
  bool keys_before_rope() const { return keys_before_rope_; }
  const std::vector<float>& frequencies() const {
    return IsLong() ? spec_.rope.long_frequencies : spec_.rope.frequencies;
  }
  // Applies RoPE to another copy of the span's keys.
  void TurnKeys(const Heads& copy);

  // [tile, heads, head_dim], valid until the next call. They hold all of the model's scales but
  // AttentionScale(). This and Received() are for a stretch that is the whole span.
  Heads Queries(const TokenRange& tile, bool turned = true);

  // A call on the cache's first copies under the model's window. With sinks it is one that merges,
  // and `log_sum` and `out`, which has no gaps, are made ready.
  AttentionCall BeginCall(const Heads& queries, int64_t first_query, const Heads& out,
                          float* log_sum) const;

  // [heads], or null.
  const float* sinks() const { return sinks_; }

  // The attention that each token gets from `queries`, [kv_heads, span]. `call` gives all else.
  std::vector<double> Received(ReceivedCall call, const TokenRange& queries);

 private:
  struct Scratch {
    Scratch() = default;
    Scratch(Arena& arena, const AttentionShape& shape, bool gate);

    Matrix key_value;          // [tile, 2 * kv_heads * head_dim]
    Matrix query;              // [tile, heads * head_dim], twice as wide with gates.
    Matrix out;                // [tile, heads * head_dim]
    float* log_sum = nullptr;  // [tile, heads]
  };

  Heads RowsOf(const Heads& copy, const TokenRange& tile) const {
    return copy.Tokens(tile.begin - stretch_.held.begin, tile.size());
  }
  // The tile's keys before RoPE and its values, in the scratch.
  std::pair<Heads, Heads> ProjectCache(const TokenRange& tile);
  void FillCache(const TokenRange& tile);
  // [tile, heads, head_dim], twice as wide with gates.
  Heads ProjectQueries(const TokenRange& tile, const Matrix& residual, bool turned);
  bool IsLong() const {
    return long_frequencies_ != nullptr && workspace_->shape().length > spec_.rope.long_from;
  }
  void Attend(const Heads& queries, int64_t first_query, const Heads& out);
  void NormalizeHeads(const Heads& x, const float* norm);
  void ScaleByPosition(const Heads& queries, const TokenRange& tile);
  void ApplyRope(const Heads& x, int64_t first_position);

  const AttentionSpec& spec_;
  int index_;
  const float* norm_;
  Linear query_;      // Each head's query, then its gate if it has one.
  Linear key_value_;  // All keys, then all values unless those start from the keys.
  Linear output_;
  const float* query_norm_ = nullptr;
  const float* key_norm_ = nullptr;
  const float* value_norm_ = nullptr;
  const float* output_norm_;
  const float* sinks_ = nullptr;
  const float* frequencies_;
  const float* long_frequencies_ = nullptr;
  Workspace* workspace_ = nullptr;
  Stretch stretch_;
  AttentionShape shape_;
  LayerCache cache_;
  Scratch scratch_;
  bool keys_before_rope_ = false;
};

}  // namespace kvlab
