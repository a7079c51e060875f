#pragma once

#include "engine/blocks/layer_view.h"
#include "engine/cache/cache_coder.h"

namespace kvlab {

// A quantized and dequantized copy of a layer's keys or values. The cache itself is not changed.
class TrialCopy {
 public:
  TrialCopy(Arena& arena, const AttentionShape& shape, Side side, const Codec& codec)
      : side_(side),
        coder_(arena, shape, shape.width(side), {codec}),
        decoded_(shape.TakePart(arena, shape.width(side))),
        exact_out_(shape.TakeHeadRows(arena, shape.heads)),
        decoded_out_(shape.TakeHeadRows(arena, shape.heads)),
        log_sum_(arena.Take<float>(shape.tile * shape.heads)) {}

  const Heads& Make(const CacheView& cache, const FittedCodec& fitted) {
    coder_.Run(cache.device(), {fitted},
               {cache.part(Side::kKeys).vectors, cache.part(side_).vectors, decoded_});
    return decoded_;
  }

  // Attends with each batch of `queries` twice, once over the exact cache and once with this copy
  // swapped in. Calls `visit` with the two outputs, each [batch, heads * head_dim].
  void Attend(const LayerView& layer, const TokenRange& queries,
              const std::function<void(const Matrix& exact, const Matrix& decoded)>& visit) const {
    const CacheView trial = layer.cache.With(side_, decoded_);
    for (const TokenRange& tile : Tiles(queries, layer.shape().tile)) {
      const QueryTile projected = layer.projections.Queries(tile);
      const Matrix exact = exact_out_.Rows(0, tile.size());
      const Matrix decoded = decoded_out_.Rows(0, tile.size());
      layer.cache.Attend(projected, AsHeads(exact, layer.shape().heads), log_sum_);
      trial.Attend(projected, AsHeads(decoded, layer.shape().heads), log_sum_);
      visit(exact, decoded);
      layer.device().keep_alive();
    }
  }

 private:
  Side side_;
  CacheCoder coder_;
  Heads decoded_;
  Matrix exact_out_;
  Matrix decoded_out_;
  float* log_sum_;
};

}  // namespace kvlab
