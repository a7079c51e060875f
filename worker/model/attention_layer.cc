#include "worker/model/attention_layer.h"

#include "worker/model/weight_loading.h"

namespace kvlab {
namespace {

Heads TakeCopy(Arena& arena, const PassShape& shape) {
  const int heads = shape.config.kv_heads;
  return AsStackedHeads(arena.TakeMatrix(shape.type(), heads * shape.length, shape.config.head_dim),
                        heads);
}

Matrix TakeHeads(Arena& arena, const PassShape& shape, int64_t heads) {
  return arena.TakeMatrix(shape.type(), shape.tiles.tokens, heads * shape.config.head_dim);
}

}  // namespace

LayerCache::LayerCache(Arena& arena, const PassShape& shape)
    : keys(TakeCopy(arena, shape)), values(TakeCopy(arena, shape)) {}

AttentionScratch::AttentionScratch(Arena& arena, const PassShape& shape)
    : key_value(TakeHeads(arena, shape, 2 * shape.config.kv_heads)),
      query(TakeHeads(arena, shape, shape.config.heads * (shape.config.attention_gate ? 2 : 1))),
      out(TakeHeads(arena, shape, shape.config.heads)),
      log_sum(arena.Take<float>(shape.tiles.tokens * shape.config.heads)) {}

AttentionLayer::AttentionLayer(Workspace& workspace, const LayerWeights& weights, int index)
    : workspace_(workspace),
      weights_(weights),
      index_(index),
      cache_(LayOut<LayerCache>(workspace.layer_arena(), workspace.shape())),
      scratch_(LayOut<AttentionScratch>(workspace.step_arena(), workspace.shape())) {
  const PassShape& shape = workspace.shape();
  for (const TokenRange& tile : Tiles({0, shape.length}, shape.tiles.tokens)) FillCache(tile);
}

void AttentionLayer::FillCache(const TokenRange& tile) {
  Backend& backend = workspace_.backend();
  const Matrix normed = workspace_.Normalize(workspace_.ReadResidual(tile), weights_.mixer_norm);
  const Matrix both = scratch_.key_value.Rows(0, tile.size());
  Project(backend, normed, weights_.attention.key_value, false, both);
  const Heads keys = AsHeads(both.Cols(0, both.cols / 2), cache_.keys.heads);
  const Heads values = AsHeads(both.Cols(both.cols / 2, both.cols / 2), cache_.values.heads);
  NormalizeAndRotate(keys, weights_.attention.key_norm, tile.begin);
  // A quantizer would turn a NaN into a number.
  workspace_.Watch(both);
  backend.Convert(keys, 1, cache_.keys.Tokens(tile.begin, tile.size()));
  backend.Convert(values, 1, cache_.values.Tokens(tile.begin, tile.size()));
}

void AttentionLayer::NormalizeAndRotate(const Heads& x, const float* norm, int64_t first_position) {
  const ModelConfig& config = workspace_.config();
  if (config.qk_norm) workspace_.backend().RmsNorm(x, norm, config.norm_epsilon, x);
  workspace_.backend().Rope(workspace_.rope_frequencies(),
                            static_cast<int>(config.rope_frequencies.size()), first_position, x);
}

void AttentionLayer::Mix(const TokenRange& tile, const Matrix& residual) {
  Backend& backend = workspace_.backend();
  const ModelConfig& config = workspace_.config();
  const Matrix projected = scratch_.query.Rows(0, tile.size());
  Project(backend, workspace_.Normalize(residual, weights_.mixer_norm), weights_.attention.query,
          false, projected);
  const Heads heads = AsHeads(projected, config.heads);
  const Heads queries = heads.Directions(0, config.head_dim);
  NormalizeAndRotate(queries, weights_.attention.query_norm, tile.begin);

  const Matrix out = scratch_.out.Rows(0, tile.size());
  backend.Attend({.queries = queries,
                  .first_query = tile.begin,
                  .keys = cache_.keys,
                  .values = cache_.values,
                  .out = AsHeads(out, config.heads),
                  .log_sum = scratch_.log_sum});
  if (config.attention_gate) {
    backend.Gate(heads.Directions(config.head_dim, config.head_dim), Activation::kSigmoid,
                 AsHeads(out, config.heads));
  }
  Project(backend, out, weights_.attention.output, true, residual);
}

}  // namespace kvlab
