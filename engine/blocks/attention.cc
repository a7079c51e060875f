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
  if (spec.fused) {
    const Matrix all =
        weights.Stack({{"self_attn.qkv_proj", query_width + 2 * key_width}}, hidden).weight;
    query_ = {all.Rows(0, query_width)};
    key_value_ = {all.Rows(query_width, 2 * key_width)};
  } else {
    query_ = weights.Stack({{"self_attn.q_proj", query_width * (spec.gate ? 2 : 1)}}, hidden,
                           spec.qkv_bias);
    std::vector<WeightList::Module> stored{{"self_attn.k_proj", key_width}};
    if (!spec.values_from_keys) stored.push_back({"self_attn.v_proj", key_width});
    if (!spec.reads) key_value_ = weights.Stack(stored, hidden, spec.qkv_bias);
  }
  output_ = weights.Stack({{"self_attn.o_proj", hidden}}, query_width, spec.output_bias);
  output_norm_ = weights.OutputNorm("post_attention_layernorm");
  if (spec.qk_norm) query_norm_ = weights.Norm("self_attn.q_norm", spec.head_dim, spec.query_scale);
  if (spec.qk_norm && !spec.reads) key_norm_ = weights.Norm("self_attn.k_norm", spec.head_dim);
  if (spec.value_norm) value_norm_ = weights.Constants(std::vector(spec.head_dim, 1.0F));
  if (spec.sinks) sinks_ = weights.Tensor("self_attn.sinks", spec.heads);
  frequencies_ = weights.Constants(spec.rope.frequencies);
  if (!spec.rope.long_frequencies.empty())
    long_frequencies_ = weights.Constants(spec.rope.long_frequencies);
}

ArenaSizes AttentionLayer::Sizes(const PassShape& shape) const {
  const AttentionShape own = shape.At(index_);
  Arena copy;
  if (!spec_.reads) TakeCacheCopy(copy, own);
  return {.layer = 2 * copy.used(),
          .step = BytesOf<Scratch>(own, spec_.gate),
          .job = spec_.reads ? 0 : shape.JobBytes(index_)};
}

Work AttentionLayer::Count(int64_t length, int64_t wanted) const {
  return CountQueries(length, wanted, 1) + Work{key_value_.Flops(length) + output_.Flops(wanted)};
}

Work AttentionLayer::CountQueries(int64_t length, int64_t queries, double passes) const {
  // The pairs of a query and a token that it sees, among the first `count` queries.
  const auto pairs = [&](int64_t count) {
    const auto seen = static_cast<double>(spec_.window > 0 ? std::min(count, spec_.window) : count);
    return seen * (static_cast<double>(count) - seen / 2);
  };
  return {query_.Flops(queries),
          passes * 4 * spec_.heads * spec_.head_dim * (pairs(length) - pairs(length - queries))};
}

void AttentionLayer::Begin(Workspace& workspace) {
  workspace_ = &workspace;
  shape_ = workspace.shape().At(index_);
  shape_.length = stretch_.held.size();
  scratch_ = LayOut<Scratch>(workspace.step_arena(), shape_, spec_.gate);
  if (spec_.reads) {
    cache_ = workspace.Lent(*spec_.reads);
    return;
  }
  Arena arena = workspace.layer_arena();
  cache_ = {TakeCacheCopy(arena, shape_), TakeCacheCopy(arena, shape_)};
  for (const TokenRange& tile : workspace.Cut(stretch_.held.Within({stretch_.filled, INT64_MAX})))
    FillCache(tile);
  workspace.ExpectFinite(fmt::format("the keys or values of layer {}", index_));
}

std::pair<Heads, Heads> AttentionLayer::ProjectCache(const TokenRange& tile) {
  const Matrix normed = workspace_->Normalize(workspace_->ReadResidual(tile), norm_);
  const Matrix both = scratch_.key_value.Rows(0, tile.size());
  key_value_.Project(workspace_->backend(), normed, false, both.Cols(0, key_value_.weight.rows));
  const Heads keys = AsHeads(both.Cols(0, both.cols / 2), spec_.kv_heads);
  const Heads values = AsHeads(both.Cols(both.cols / 2, both.cols / 2), spec_.kv_heads);
  if (spec_.values_from_keys) workspace_->backend().Convert(keys, 1, values);
  NormalizeHeads(keys, key_norm_);
  NormalizeHeads(values, value_norm_);
  return {keys, values};
}

void AttentionLayer::FillCache(const TokenRange& tile) {
  Backend& backend = workspace_->backend();
  const auto [keys, values] = ProjectCache(tile);
  ApplyRope(keys, tile.begin);
  // A quantizer would turn a NaN into a number.
  workspace_->Watch(scratch_.key_value.Rows(0, tile.size()));
  backend.Convert(keys, 1, RowsOf(cache_.keys, tile));
  backend.Convert(values, 1, RowsOf(cache_.values, tile));
}

// Turning the keys back would round them, so they are projected again, by the very same product.
void AttentionLayer::SetKeysBeforeRope(bool before) {
  if (std::exchange(keys_before_rope_, before) == before) return;
  if (!before) return TurnKeys(cache_.keys);
  for (const TokenRange& tile : workspace_->Cut(stretch_.held)) {
    workspace_->backend().Convert(ProjectCache(tile).first, 1, RowsOf(cache_.keys, tile));
    workspace_->KeepAlive();
  }
}

void AttentionLayer::TurnKeys(const Heads& copy) {
  for (const TokenRange& tile : workspace_->Cut(stretch_.held)) {
    ApplyRope(RowsOf(copy, tile), tile.begin);
    workspace_->KeepAlive();
  }
}

void AttentionLayer::ScaleByPosition(const Heads& queries, const TokenRange& tile) {
  const int64_t step = spec_.growth_step;
  for (int64_t count = std::max<int64_t>(tile.begin / step, 1); count * step < tile.end; ++count) {
    const TokenRange part = tile.Within({count * step, (count + 1) * step});
    const Heads some = queries.Tokens(part.begin - tile.begin, part.size());
    workspace_->backend().Convert(some, 1 + spec_.growth * std::log(static_cast<float>(1 + count)),
                                  some);
  }
}

void AttentionLayer::NormalizeHeads(const Heads& x, const float* norm) {
  if (norm != nullptr) workspace_->backend().RmsNorm(x, norm, workspace_->config().norm_epsilon, x);
}

void AttentionLayer::ApplyRope(const Heads& x, int64_t first_position) {
  const auto pairs = static_cast<int>(spec_.rope.frequencies.size());
  workspace_->backend().Rope(IsLong() ? long_frequencies_ : frequencies_, pairs, first_position, x);
  if (spec_.rope.gain != 1) {
    const Heads turned = x.Directions(0, 2 * pairs);
    workspace_->backend().Convert(turned, spec_.rope.gain, turned);
  }
}

Heads AttentionLayer::ProjectQueries(const TokenRange& tile, const Matrix& residual, bool turned) {
  const Matrix projected = scratch_.query.Rows(0, tile.size());
  query_.Project(workspace_->backend(), workspace_->Normalize(residual, norm_), false, projected);
  const Heads heads = AsHeads(projected, spec_.heads);
  const Heads queries = heads.Directions(0, spec_.head_dim);
  NormalizeHeads(queries, query_norm_);
  if (turned) ApplyRope(queries, tile.begin);
  if (spec_.growth != 0) ScaleByPosition(queries, tile);
  return heads;
}

Heads AttentionLayer::Queries(const TokenRange& tile, bool turned) {
  return ProjectQueries(tile, workspace_->ReadResidual(tile), turned)
      .Directions(0, cache_.keys.dim);
}

std::vector<double> AttentionLayer::Received(ReceivedCall call, const TokenRange& queries) {
  Backend& backend = workspace_->backend();
  call.sliding = spec_.window;
  call.sinks = sinks_;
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

// A sink is an earlier result of zeros, whose log-sum is the sink's score.
AttentionCall AttentionLayer::BeginCall(const Heads& queries, int64_t first_query, const Heads& out,
                                        float* log_sum) const {
  if (sinks_ != nullptr) {
    Backend& backend = workspace_->backend();
    const Matrix log_sums{log_sum, Type::kF32, out.tokens, out.heads, out.heads};
    const Matrix repeated{const_cast<float*>(sinks_), Type::kF32, out.tokens, out.heads, 0};
    backend.Convert(AsHeads(repeated), 1, AsHeads(log_sums));
    backend.Zero(out.data, out.tokens * out.token_stride * SizeOf(out.type));
  }
  return {queries, first_query, cache_.keys,      cache_.values, {.sliding = spec_.window},
          out,     log_sum,     sinks_ != nullptr};
}

// One call for each pair of a copy of the keys and a copy of the values. All but the first cover
// only a band by the diagonal.
void AttentionLayer::Attend(const Heads& queries, int64_t first_query, const Heads& out) {
  const auto parts = [](const Heads& cache, const std::optional<RecentCopy>& recent) {
    std::vector<std::pair<Heads, WindowPart>> list{{cache, {recent ? recent->window : Window{}}}};
    if (recent) list.push_back({recent->copy, {recent->window, true}});
    return list;
  };
  AttentionCall call = BeginCall(queries, first_query, out, scratch_.log_sum);
  if (first_query >= workspace_->sequence().context) call.dropped = cache_.dropped;
  for (const auto& keys : parts(cache_.keys, cache_.recent_keys)) {
    for (const auto& values : parts(cache_.values, cache_.recent_values)) {
      std::tie(call.keys, call.mask.keys) = keys;
      std::tie(call.values, call.mask.values) = values;
      workspace_->backend().Attend(call);
      call.merge = true;
    }
  }
}

void AttentionLayer::Add(const TokenRange& tile, const Matrix& residual) {
  Backend& backend = workspace_->backend();
  const Heads heads = ProjectQueries(tile, residual, /*turned=*/true);
  const Matrix out = scratch_.out.Rows(0, tile.size());
  Attend(heads.Directions(0, spec_.head_dim), tile.begin - stretch_.held.begin,
         AsHeads(out, spec_.heads));
  if (spec_.gate) {
    backend.Gate(heads.Directions(spec_.head_dim, spec_.head_dim), Activation::kSigmoid,
                 AsHeads(out, spec_.heads));
  }
  output_.AddTo(*workspace_, out, output_norm_, residual);
}

}  // namespace kvlab
