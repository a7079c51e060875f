#include "worker/model/attention_layer.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "worker/model/weight_loading.h"

namespace kvlab {

Heads TakeCacheCopy(Arena& arena, const PassShape& shape) {
  const int heads = shape.config.kv_heads;
  return AsStackedHeads(arena.TakeMatrix(shape.type(), heads * shape.length, shape.config.head_dim),
                        heads);
}

void DownloadCacheCopy(Backend& backend, const Heads& copy, std::span<float> values) {
  for (int head = 0; head < copy.heads; ++head) {
    DownloadFloats(backend, copy.Head(head), values.subspan(head * copy.tokens * copy.dim));
  }
}

Matrix TakeHeadRows(Arena& arena, const PassShape& shape, int64_t heads) {
  return arena.TakeMatrix(shape.type(), shape.tiles.tokens, heads * shape.config.head_dim);
}

LayerCache::LayerCache(Arena& arena, const PassShape& shape)
    : keys(TakeCacheCopy(arena, shape)), values(TakeCacheCopy(arena, shape)) {}

AttentionScratch::AttentionScratch(Arena& arena, const PassShape& shape)
    : key_value(TakeHeadRows(arena, shape, 2 * shape.config.kv_heads)),
      query(TakeHeadRows(arena, shape, shape.config.heads * (shape.config.attention_gate ? 2 : 1))),
      out(TakeHeadRows(arena, shape, shape.config.heads)),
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

std::pair<Heads, Heads> AttentionLayer::ProjectCache(const TokenRange& tile) {
  const Matrix normed = workspace_.Normalize(workspace_.ReadResidual(tile), weights_.mixer_norm);
  const Matrix both = scratch_.key_value.Rows(0, tile.size());
  Project(workspace_.backend(), normed, weights_.attention.key_value, false, both);
  const Heads keys = AsHeads(both.Cols(0, both.cols / 2), cache_.keys.heads);
  NormalizeHeads(keys, weights_.attention.key_norm);
  return {keys, AsHeads(both.Cols(both.cols / 2, both.cols / 2), cache_.values.heads)};
}

void AttentionLayer::FillCache(const TokenRange& tile) {
  Backend& backend = workspace_.backend();
  const auto [keys, values] = ProjectCache(tile);
  ApplyRope(keys, tile.begin);
  // A quantizer would turn a NaN into a number.
  workspace_.Watch(scratch_.key_value.Rows(0, tile.size()));
  backend.Convert(keys, 1, cache_.keys.Tokens(tile.begin, tile.size()));
  backend.Convert(values, 1, cache_.values.Tokens(tile.begin, tile.size()));
}

// Turning the keys back would round them, so they are projected again, by the very same product.
void AttentionLayer::SetKeysBeforeRope(bool before) {
  if (std::exchange(keys_before_rope_, before) == before) return;
  if (!before) return TurnKeys(cache_.keys);
  for (const TokenRange& tile : Tiles({0, cache_.keys.tokens}, workspace_.shape().tiles.tokens)) {
    workspace_.backend().Convert(ProjectCache(tile).first, 1,
                                 cache_.keys.Tokens(tile.begin, tile.size()));
    workspace_.KeepAlive();
  }
}

void AttentionLayer::TurnKeys(const Heads& copy) {
  for (const TokenRange& tile : Tiles({0, copy.tokens}, workspace_.shape().tiles.tokens)) {
    ApplyRope(copy.Tokens(tile.begin, tile.size()), tile.begin);
    workspace_.KeepAlive();
  }
}

void AttentionLayer::NormalizeHeads(const Heads& x, const float* norm) {
  const ModelConfig& config = workspace_.config();
  if (config.qk_norm) workspace_.backend().RmsNorm(x, norm, config.norm_epsilon, x);
}

void AttentionLayer::ApplyRope(const Heads& x, int64_t first_position) {
  const ModelConfig& config = workspace_.config();
  const auto pairs = static_cast<int>(config.rope_frequencies.size());
  workspace_.backend().Rope(workspace_.rope_frequencies(), pairs, first_position, x);
  if (config.rope_gain != 1) {
    const Heads turned = x.Directions(0, 2 * pairs);
    workspace_.backend().Convert(turned, config.rope_gain, turned);
  }
}

Heads AttentionLayer::ProjectQueries(const TokenRange& tile, const Matrix& residual) {
  const ModelConfig& config = workspace_.config();
  const Matrix projected = scratch_.query.Rows(0, tile.size());
  Project(workspace_.backend(), workspace_.Normalize(residual, weights_.mixer_norm),
          weights_.attention.query, false, projected);
  const Heads heads = AsHeads(projected, config.heads);
  const Heads queries = heads.Directions(0, config.head_dim);
  NormalizeHeads(queries, weights_.attention.query_norm);
  ApplyRope(queries, tile.begin);
  return heads;
}

Heads AttentionLayer::Queries(const TokenRange& tile) {
  return ProjectQueries(tile, workspace_.ReadResidual(tile)).Directions(0, cache_.keys.dim);
}

std::vector<double> AttentionLayer::Received(ReceivedCall call, const TokenRange& queries) {
  Backend& backend = workspace_.backend();
  const int64_t count = call.keys.heads * call.keys.tokens;
  backend.Zero(call.sums, count * static_cast<int64_t>(sizeof(double)));
  for (const TokenRange& tile : Tiles(queries, workspace_.shape().tiles.tokens)) {
    call.queries = Queries(tile);
    call.first_query = tile.begin;
    backend.AddAttentionReceived(call);
    workspace_.KeepAlive();
  }
  std::vector<double> received = DownloadAll(backend, call.sums, count);
  if (!std::ranges::all_of(received, [](double sum) { return std::isfinite(sum); })) {
    FailNonFinite(fmt::format("the attention of layer {}", index_));
  }
  return received;
}

// One call for each pair of a copy of the keys and a copy of the values. All but the first cover
// only a band by the diagonal.
void AttentionLayer::Attend(const Heads& queries, int64_t first_query, const Heads& out) {
  const auto parts = [](const Heads& cache, const std::optional<RecentCopy>& recent) {
    std::vector<std::pair<Heads, WindowPart>> list{{cache, {recent ? recent->window : Window{}}}};
    if (recent) list.push_back({recent->copy, {recent->window, true}});
    return list;
  };
  bool merge = false;
  for (const auto& [keys, key_part] : parts(cache_.keys, recent_keys_)) {
    for (const auto& [values, value_part] : parts(cache_.values, recent_values_)) {
      workspace_.backend().Attend({queries,
                                   first_query,
                                   keys,
                                   values,
                                   {key_part, value_part},
                                   out,
                                   scratch_.log_sum,
                                   std::exchange(merge, true)});
    }
  }
}

void AttentionLayer::Mix(const TokenRange& tile, const Matrix& residual) {
  Backend& backend = workspace_.backend();
  const ModelConfig& config = workspace_.config();
  const Heads heads = ProjectQueries(tile, residual);
  const Matrix out = scratch_.out.Rows(0, tile.size());
  Attend(heads.Directions(0, config.head_dim), tile.begin, AsHeads(out, config.heads));
  if (config.attention_gate) {
    backend.Gate(heads.Directions(config.head_dim, config.head_dim), Activation::kSigmoid,
                 AsHeads(out, config.heads));
  }
  Project(backend, out, weights_.attention.output, true, residual);
}

}  // namespace kvlab
