#pragma once

#include "engine/blocks/block.h"
#include "engine/blocks/layer_view.h"
#include "engine/cache/layer_cache.h"

namespace kvlab {

// A softmax attention block. After Begin(), call Fill() to cache a run of consecutive tokens (a
// Stretch), and then Add() for each tile (small batch of tokens) of that run's queries.
class AttentionLayer final : public Block, private AttentionSteps {
 public:
  AttentionLayer(WeightList& weights, const AttentionSpec& spec, int index);

  ArenaSizes Sizes(const PassShape& shape) const override {
    return SizesFor(shape, shape.longest());
  }
  ArenaSizes SizesFor(const PassShape& shape, const Sequence& sequence) const;
  Work Count(int64_t length, int64_t wanted) const override;
  // Counts the operations needed to project the last `queries` queries of a span of `length`
  // tokens, and to attend with them `passes` times. Computing only the logits is half a pass.
  Work CountQueries(int64_t length, int64_t queries, double passes) const;

  // Caches the keys and values of the tokens `stretch.held`, unless this layer reads another
  // layer's cache. Tokens before the position `unchanged` are the same as in the previous call, so
  // they are kept if that call held the same range.
  void Fill(const Stretch& stretch, int64_t unchanged);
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
    Scratch(Arena& arena, const AttentionShape& shape, const AttentionSpec& spec);

    Matrix key_value;          // [tile, 2 * kv_heads * head_dim]
    Matrix query;              // [tile, heads * head_dim], or twice as wide if heads are gated.
    Matrix out;                // [tile, heads * head_dim]
    float* log_sum = nullptr;  // [tile, heads]
    LatentHeads::Scratch latent;
  };

  Matrix Input(const TokenRange& tile) override {
    return workspace_->ReadResidual(sequence_->RowsOf(tile));
  }
  Heads Queries(const TokenRange& tile) override { return ProjectQueries(tile, Input(tile), true); }
  void Attend(const CacheView& over, const Heads& queries, int64_t first,
              const Matrix& out) override;
  void AddOutput(const Matrix& attended, const Matrix& sums) override;

  // Writes the tile's keys, before RoPE, and also its values if `values` is given.
  void ProjectKeysAndValues(const TokenRange& tile, const Heads& keys,
                            const std::optional<Heads>& values);
  // Works like Queries(), and returns a view of `scratch_`. RoPE is applied only if `rotated`.
  Heads ProjectQueries(const TokenRange& tile, const Matrix& residual, bool rotated);
  Projections MakeProjections();
  bool UsesLongRope() const {
    return long_frequencies_ != nullptr && sequence_->length > spec_.rope.long_from;
  }
  // Writes `x` to `out`, normalized unless `norm` is null.
  void NormalizeHeads(const Heads& x, const float* norm, const Heads& out);
  void ScaleByPosition(const Heads& queries, const TokenRange& tile);
  void ApplyRope(const Heads& x, int64_t first_position);

  const AttentionSpec& spec_;
  int index_;
  const float* norm_;
  Linear query_;      // Outputs each head's query, followed by its gate if it has one.
  Linear key_value_;  // Outputs all keys, then all values unless they come from the keys.
  Linear output_;
  // In latent attention, this takes the place of `query_`, and splits the output of `key_value_`.
  std::optional<LatentHeads> latent_;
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
