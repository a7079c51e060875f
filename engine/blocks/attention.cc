#include "engine/blocks/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace kvlab {

Heads TakeCacheCopy(Arena& arena, const AttentionShape& shape) {
  const int heads = shape.kv_heads;
  return AsStackedHeads(arena.TakeMatrix(shape.type, heads * shape.length, shape.head_dim), heads);
}

void DownloadCacheCopy(Backend& backend, const Heads& copy, std::span<float> values) {
  for (int head = 0; head < copy.heads; ++head) {
    DownloadFloats(backend, copy.Head(head), values.subspan(head * copy.tokens * copy.dim));
  }
}

Matrix TakeHeadRows(Arena& arena, const AttentionShape& shape, int64_t heads) {
  return arena.TakeMatrix(shape.type, shape.tile, heads * shape.head_dim);
}

LayerCache::LayerCache(Arena& arena, const AttentionShape& shape)
    : keys(TakeCacheCopy(arena, shape)), values(TakeCacheCopy(arena, shape)) {}

AttentionLayer::Scratch::Scratch(Arena& arena, const AttentionShape& shape, bool gate)
    : key_value(TakeHeadRows(arena, shape, 2 * shape.kv_heads)),
      query(TakeHeadRows(arena, shape, shape.heads * (gate ? 2 : 1))),
      out(TakeHeadRows(arena, shape, shape.heads)),
      log_sum(arena.Take<float>(shape.tile * shape.heads)) {}

AttentionLayer::AttentionLayer(WeightList& weights, const AttentionSpec& spec, int index)
    : spec_(spec), index_(index) {
  const int hidden = weights.hidden();
  const int64_t query_width = int64_t{spec.heads} * spec.head_dim;
  const int64_t key_width = int64_t{spec.kv_heads} * spec.head_dim;
  norm_ = weights.Norm("input_layernorm", hidden);
  query_ = weights.Stack({{"self_attn.q_proj", query_width * (spec.gate ? 2 : 1)}}, hidden,
                         spec.qkv_bias);
  key_value_ = weights.Stack({{"self_attn.k_proj", key_width}, {"self_attn.v_proj", key_width}},
                             hidden, spec.qkv_bias);
  output_ = weights.Stack({{"self_attn.o_proj", hidden}}, query_width, spec.output_bias);
  if (spec.qk_norm) {
    query_norm_ = weights.Norm("self_attn.q_norm", spec.head_dim);
    key_norm_ = weights.Norm("self_attn.k_norm", spec.head_dim);
  }
  frequencies_ = weights.Constants(spec.rope.frequencies);
}

ArenaSizes AttentionLayer::Sizes(const PassShape& shape) const {
  return {.layer = BytesOf<LayerCache>(shape.At(index_)),
          .step = BytesOf<Scratch>(shape.At(index_), spec_.gate)};
}

Work AttentionLayer::Count(int64_t length, int64_t wanted) const {
  return CountQueries(length, wanted, 1) + Work{key_value_.Flops(length) + output_.Flops(wanted)};
}

Work AttentionLayer::CountQueries(int64_t length, int64_t queries, double passes) const {
  const auto count = static_cast<double>(queries);
  const double pairs = count * (static_cast<double>(length) - count / 2);
  return {query_.Flops(queries), passes * 4 * spec_.heads * spec_.head_dim * pairs};
}

void AttentionLayer::Begin(Workspace& workspace) {
  workspace_ = &workspace;
  cache_ = LayOut<LayerCache>(workspace.layer_arena(), shape());
  scratch_ = LayOut<Scratch>(workspace.step_arena(), shape(), spec_.gate);
  for (const TokenRange& tile : Tiles({0, shape().length}, shape().tile)) FillCache(tile);
  workspace.ExpectFinite(fmt::format("the keys or values of layer {}", index_));
}

std::pair<Heads, Heads> AttentionLayer::ProjectCache(const TokenRange& tile) {
  const Matrix normed = workspace_->Normalize(workspace_->ReadResidual(tile), norm_);
  const Matrix both = scratch_.key_value.Rows(0, tile.size());
  key_value_.Project(workspace_->backend(), normed, false, both);
  const Heads keys = AsHeads(both.Cols(0, both.cols / 2), cache_.keys.heads);
  NormalizeHeads(keys, key_norm_);
  return {keys, AsHeads(both.Cols(both.cols / 2, both.cols / 2), cache_.values.heads)};
}

void AttentionLayer::FillCache(const TokenRange& tile) {
  Backend& backend = workspace_->backend();
  const auto [keys, values] = ProjectCache(tile);
  ApplyRope(keys, tile.begin);
  // A quantizer would turn a NaN into a number.
  workspace_->Watch(scratch_.key_value.Rows(0, tile.size()));
  backend.Convert(keys, 1, cache_.keys.Tokens(tile.begin, tile.size()));
  backend.Convert(values, 1, cache_.values.Tokens(tile.begin, tile.size()));
}

// Turning the keys back would round them, so they are projected again, by the very same product.
void AttentionLayer::SetKeysBeforeRope(bool before) {
  if (std::exchange(keys_before_rope_, before) == before) return;
  if (!before) return TurnKeys(cache_.keys);
  for (const TokenRange& tile : Tiles({0, cache_.keys.tokens}, shape().tile)) {
    workspace_->backend().Convert(ProjectCache(tile).first, 1,
                                  cache_.keys.Tokens(tile.begin, tile.size()));
    workspace_->KeepAlive();
  }
}

void AttentionLayer::TurnKeys(const Heads& copy) {
  for (const TokenRange& tile : Tiles({0, copy.tokens}, shape().tile)) {
    ApplyRope(copy.Tokens(tile.begin, tile.size()), tile.begin);
    workspace_->KeepAlive();
  }
}

void AttentionLayer::NormalizeHeads(const Heads& x, const float* norm) {
  if (spec_.qk_norm) workspace_->backend().RmsNorm(x, norm, workspace_->config().norm_epsilon, x);
}

void AttentionLayer::ApplyRope(const Heads& x, int64_t first_position) {
  const auto pairs = static_cast<int>(spec_.rope.frequencies.size());
  workspace_->backend().Rope(frequencies_, pairs, first_position, x);
  if (spec_.rope.gain != 1) {
    const Heads turned = x.Directions(0, 2 * pairs);
    workspace_->backend().Convert(turned, spec_.rope.gain, turned);
  }
}

Heads AttentionLayer::ProjectQueries(const TokenRange& tile, const Matrix& residual) {
  const Matrix projected = scratch_.query.Rows(0, tile.size());
  query_.Project(workspace_->backend(), workspace_->Normalize(residual, norm_), false, projected);
  const Heads heads = AsHeads(projected, spec_.heads);
  const Heads queries = heads.Directions(0, spec_.head_dim);
  NormalizeHeads(queries, query_norm_);
  ApplyRope(queries, tile.begin);
  return heads;
}

Heads AttentionLayer::Queries(const TokenRange& tile) {
  return ProjectQueries(tile, workspace_->ReadResidual(tile)).Directions(0, cache_.keys.dim);
}

std::vector<double> AttentionLayer::Received(ReceivedCall call, const TokenRange& queries) {
  Backend& backend = workspace_->backend();
  const int64_t count = call.keys.heads * call.keys.tokens;
  backend.Zero(call.sums, count * static_cast<int64_t>(sizeof(double)));
  for (const TokenRange& tile : Tiles(queries, shape().tile)) {
    call.queries = Queries(tile);
    call.first_query = tile.begin;
    backend.AddAttentionReceived(call);
    workspace_->KeepAlive();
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
      workspace_->backend().Attend({queries,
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

void AttentionLayer::Add(const TokenRange& tile, const Matrix& residual) {
  Backend& backend = workspace_->backend();
  const Heads heads = ProjectQueries(tile, residual);
  const Matrix out = scratch_.out.Rows(0, tile.size());
  Attend(heads.Directions(0, spec_.head_dim), tile.begin, AsHeads(out, spec_.heads));
  if (spec_.gate) {
    backend.Gate(heads.Directions(spec_.head_dim, spec_.head_dim), Activation::kSigmoid,
                 AsHeads(out, spec_.heads));
  }
  output_.Project(backend, out, true, residual);
}

}  // namespace kvlab
