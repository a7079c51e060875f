#pragma once

#include "engine/blocks/block.h"
#include "engine/blocks/layer_view.h"
#include "engine/cache/layer_cache.h"

namespace kvlab {

// Softmax attention. After Begin(), each stretch of the sequence is given to Fill() before its
// queries are given to Add().
class AttentionLayer final : public Block {
 public:
  AttentionLayer(WeightList& weights, const AttentionSpec& spec, int index);

  ArenaSizes Sizes(const PassShape& shape) const override {
    return SizesFor(shape, shape.longest());
  }
  ArenaSizes SizesFor(const PassShape& shape, const Sequence& sequence) const;
  Work Count(int64_t length, int64_t wanted) const override;
  // The work of projecting a span's last `queries`, and attending with them `passes` times.
  // Computing only the attention's logits counts as half a pass.
  Work CountQueries(int64_t length, int64_t queries, double passes) const;

  // Projects the stretch's keys and values into a new cache, unless the layer reads another's. The
  // first `reused` tokens are kept from the cache of the sequence before.
  void Fill(const Stretch& stretch, int64_t reused);
  LayerView View();
  void Compress(const CacheFormat& format);
  void Add(const TokenRange& tile, const Matrix& residual) override;

  const Linear& key_value() const { return key_value_; }
  const Linear& output() const { return output_; }
  const CacheView& cache() const {
    return spec_.kv_source ? workspace_->SharedCache(*sequence_, *spec_.kv_source) : *cache_;
  }

 private:
  struct Scratch {
    Scratch() = default;
    Scratch(Arena& arena, const AttentionShape& shape, bool gate);

    Matrix key_value;          // [tile, 2 * kv_heads * head_dim]
    Matrix query;              // [tile, heads * head_dim], twice as wide with gates.
    Matrix out;                // [tile, heads * head_dim]
    float* log_sum = nullptr;  // [tile, heads]
  };

  Matrix Input(const TokenRange& tile) { return workspace_->ReadResidual(sequence_->RowsOf(tile)); }
  // Returns the tile's keys before RoPE and its values, in the scratch.
  std::pair<Heads, Heads> ProjectKeysAndValues(const TokenRange& tile);
  // Returns [tile, heads, head_dim] in the scratch, twice as wide with gates.
  Heads ProjectQueries(const TokenRange& tile, const Matrix& residual, bool rotated);
  void Attend(const CacheView& over, const TokenRange& tile, const Matrix& residual);
  Projections MakeProjections();
  bool UsesLongRope() const {
    return long_frequencies_ != nullptr && sequence_->length > spec_.rope.long_from;
  }
  void NormalizeHeads(const Heads& x, const float* norm);
  void ScaleByPosition(const Heads& queries, const TokenRange& tile);
  void ApplyRope(const Heads& x, int64_t first_position);

  const AttentionSpec& spec_;
  int index_;
  const float* norm_;
  Linear query_;      // Each head's query, then its gate if it has one.
  Linear key_value_;  // All keys, then all values unless those are made from the keys.
  Linear output_;
  const float* query_norm_ = nullptr;
  const float* key_norm_ = nullptr;
  const float* value_norm_ = nullptr;
  const float* output_norm_;
  const float* sinks_ = nullptr;
  const float* frequencies_;
  const float* long_frequencies_ = nullptr;
  Stretch stretch_;
  Scratch scratch_;
  Projections projections_;
  std::optional<LayerCache> cache_;
};

}  // namespace kvlab
