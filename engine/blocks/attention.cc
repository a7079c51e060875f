#include "engine/blocks/attention.h"

namespace kvlab {

AttentionLayer::Scratch::Scratch(Arena& arena, const AttentionShape& shape,
                                 const AttentionSpec& spec)
    : key_value(shape.TakeHeadRows(arena, 2 * shape.kv_heads)),
      query(shape.TakeHeadRows(arena, shape.heads * (spec.gate ? 2 : 1))),
      out(shape.TakeHeadRows(arena, shape.heads)),
      log_sum(arena.Take<float>(shape.tile * shape.heads)) {
  if (spec.latent) latent = {arena, shape, *spec.latent};
}

AttentionLayer::AttentionLayer(WeightList& weights, const AttentionSpec& spec, int index)
    : spec_(spec), index_(index) {
  const int hidden = weights.hidden();
  const int64_t query_width = int64_t{spec.heads} * spec.head_dim;
  const int64_t key_width = int64_t{spec.kv_heads} * spec.head_dim;
  norm_ = weights.Norm("input_layernorm", hidden);
  if (spec.latent) {
    latent_.emplace(weights, spec);
    key_value_ =
        weights.Stack({{"self_attn.kv_a_proj_with_mqa", key_width}}, hidden, spec.qkv_bias);
  } else if (spec.fused) {
    const Matrix all =
        weights.Stack({{"self_attn.qkv_proj", query_width + 2 * key_width}}, hidden).weight;
    query_ = {all.Rows(0, query_width)};
    key_value_ = {all.Rows(query_width, 2 * key_width)};
  } else {
    query_ = weights.Stack({{"self_attn.q_proj", query_width * (spec.gate ? 2 : 1)}}, hidden,
                           spec.qkv_bias);
    std::vector<WeightList::Module> stored{{"self_attn.k_proj", key_width}};
    if (!spec.values_from_keys) stored.push_back({"self_attn.v_proj", key_width});
    if (!spec.kv_source) key_value_ = weights.Stack(stored, hidden, spec.qkv_bias);
  }
  output_ = weights.Stack({{"self_attn.o_proj", hidden}}, spec.output_width(), spec.output_bias);
  output_norm_ = weights.OutputNorm("post_attention_layernorm");
  if (spec.qk_norm) query_norm_ = weights.Norm("self_attn.q_norm", spec.head_dim, spec.query_scale);
  if (spec.qk_norm && !spec.kv_source) key_norm_ = weights.Norm("self_attn.k_norm", spec.head_dim);
  if (spec.value_norm) value_norm_ = weights.Constants(std::vector(spec.head_dim, 1.0F));
  if (spec.sinks) sinks_ = weights.Tensor("self_attn.sinks", spec.heads);
  frequencies_ = weights.Constants(spec.rope.frequencies);
  if (!spec.rope.long_frequencies.empty())
    long_frequencies_ = weights.Constants(spec.rope.long_frequencies);
}

ArenaSizes AttentionLayer::SizesFor(const PassShape& shape, const Sequence& sequence) const {
  const AttentionShape own = shape.At(index_, sequence);
  return {.layer = spec_.kv_source ? 0 : LayerCache::BytesToHold(own),
          .step = BytesOf<Scratch>(own, spec_),
          .job = spec_.kv_source || !shape.job_bytes ? 0 : shape.job_bytes(own, index_)};
}

Work AttentionLayer::Count(int64_t length, int64_t wanted) const {
  return CountQueries(length, wanted, 1) + Work{key_value_.Flops(length) + output_.Flops(wanted)};
}

Work AttentionLayer::CountQueries(int64_t length, int64_t queries, double passes) const {
  // Counts the (query, key) pairs that attention computes for the span's first `count` queries.
  const auto pairs = [&](int64_t count) {
    const auto seen = static_cast<double>(spec_.window > 0 ? std::min(count, spec_.window) : count);
    return seen * (static_cast<double>(count) - seen / 2);
  };
  return {latent_ ? latent_->Flops(queries) : query_.Flops(queries),
          passes * 4 * spec_.heads * spec_.head_dim * (pairs(length) - pairs(length - queries))};
}

void AttentionLayer::Fill(const Stretch& stretch, int64_t unchanged) {
  const bool same_range =
      stretch.held.begin == stretch_.held.begin && stretch.held.end == stretch_.held.end;
  const int64_t reused = same_range ? stretch.held.Within({0, unchanged}).size() : 0;
  stretch_ = stretch;
  AttentionShape shape = workspace_->shape().At(index_, *sequence_);
  shape.length = stretch.held.size();
  scratch_ = LayOut<Scratch>(workspace_->step_arena(), shape, spec_);
  if (latent_) latent_->Begin(workspace_->backend(), scratch_.latent);
  projections_ = MakeProjections();
  if (spec_.kv_source) return;
  if (reused > 0) {
    cache_->Truncate(reused);
  } else {
    cache_.emplace(workspace_->device(), workspace_->layer_arena(), shape, stretch.held.begin);
  }
  for (const TokenRange& tile :
       sequence_->Cut({stretch.held.begin + reused, stretch.held.end}, shape.tile)) {
    const auto [keys, values] = cache_->Append(tile.size());
    ProjectKeysAndValues(tile, keys, values);
    ApplyRope(keys, tile.begin);
  }
  // Check for NaN before compression, because a quantizer would turn it into an ordinary number.
  for (const CachePart& part : cache_->parts()) workspace_->Watch(AllRows(part.vectors));
  workspace_->ExpectFinite(fmt::format("the keys or values of layer {}", index_));
}

LayerView AttentionLayer::View() {
  return {workspace_->config(),
          *sequence_,
          cache(),
          projections_,
          output_.weight,
          workspace_->job_arena(),
          this,
          latent_ ? &*latent_ : nullptr};
}

void AttentionLayer::Compress(const CacheFormat& format) {
  cache_->Compress(format, projections_, workspace_->job_arena(), stretch_.queries.begin);
}

Projections AttentionLayer::MakeProjections() {
  // by_tiles(step) is a function that takes a range of keys, and calls `step` once for each
  // tile of tokens, with the tile's positions and its rows of the keys.
  const auto by_tiles = [this](auto step) {
    return [this, step](int64_t first, const Heads& keys) {
      for (const TokenRange& tile :
           sequence_->Cut({first, first + keys.tokens}, scratch_.out.rows)) {
        step(tile, keys.Tokens(tile.begin - first, tile.size()));
        workspace_->device().keep_alive();
      }
    };
  };
  return {
      [this](const TokenRange& tile, bool rotated) {
        return ProjectQueries(tile, Input(tile), rotated).Directions(0, spec_.head_dim);
      },
      // To get the keys before RoPE, project them again. Undoing RoPE would add rounding error.
      by_tiles([this](const TokenRange& tile, const Heads& rows) {
        ProjectKeysAndValues(tile, rows, std::nullopt);
      }),
      by_tiles([this](const TokenRange& tile, const Heads& rows) { ApplyRope(rows, tile.begin); }),
      UsesLongRope() ? spec_.rope.long_frequencies : spec_.rope.frequencies, spec_.rope.gain,
      sinks_};
}

void AttentionLayer::ProjectKeysAndValues(const TokenRange& tile, const Heads& keys,
                                          const std::optional<Heads>& values) {
  const Matrix normed = workspace_->Normalize(Input(tile), norm_);
  const Matrix both = scratch_.key_value.Rows(0, tile.size());
  key_value_.Project(workspace_->backend(), normed, false, both.Cols(0, key_value_.weight.rows));
  const int64_t half = both.cols / 2;
  const auto [raw_keys, raw_values] =
      latent_
          ? latent_->Split(workspace_->backend(), both.Cols(0, spec_.head_dim),
                           both.Cols(spec_.head_dim, spec_.width(Side::kKeys)))
          : std::pair(AsHeads(both.Cols(0, half), spec_.kv_heads),
                      AsHeads(both.Cols(spec_.values_from_keys ? 0 : half, half), spec_.kv_heads));
  NormalizeHeads(raw_keys, key_norm_, keys);
  if (values) NormalizeHeads(raw_values, value_norm_, *values);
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

void AttentionLayer::NormalizeHeads(const Heads& x, const float* norm, const Heads& out) {
  if (norm != nullptr) {
    workspace_->backend().RmsNorm(x, norm, workspace_->config().norm_epsilon, out);
  } else if (x.data != out.data) {
    workspace_->backend().Convert(x, 1, out);
  }
}

void AttentionLayer::ApplyRope(const Heads& x, int64_t first_position) {
  const auto pairs = static_cast<int>(spec_.rope.frequencies.size());
  workspace_->backend().Rope(UsesLongRope() ? long_frequencies_ : frequencies_, pairs,
                             first_position, x);
  if (spec_.rope.gain != 1) {
    const Heads rotated = x.Directions(0, 2 * pairs);
    workspace_->backend().Convert(rotated, spec_.rope.gain, rotated);
  }
}

Heads AttentionLayer::ProjectQueries(const TokenRange& tile, const Matrix& residual, bool rotated) {
  const Matrix projected = scratch_.query.Rows(0, tile.size());
  const Matrix normed = workspace_->Normalize(residual, norm_);
  if (latent_) {
    latent_->ProjectQueries(workspace_->backend(), normed, projected);
  } else {
    query_.Project(workspace_->backend(), normed, false, projected);
  }
  const Heads heads = AsHeads(projected, spec_.heads);
  const Heads queries = heads.Directions(0, spec_.head_dim);
  NormalizeHeads(queries, query_norm_, queries);
  if (rotated) ApplyRope(queries, tile.begin);
  if (spec_.growth != 0) ScaleByPosition(queries, tile);
  return heads;
}

void AttentionLayer::Add(const TokenRange& tile, const Matrix& residual) {
  const Matrix out = scratch_.out.Rows(0, tile.size());
  Attend(cache(), ProjectQueries(tile, residual, /*rotated=*/true), tile.begin, out);
  AddOutput(out, residual);
}

void AttentionLayer::Attend(const CacheView& over, const Heads& queries, int64_t first,
                            const Matrix& out) {
  over.Attend({queries.Directions(0, spec_.head_dim), first, sinks_}, AsHeads(out, spec_.heads),
              scratch_.log_sum);
  if (spec_.gate) {
    workspace_->backend().Gate(queries.Directions(spec_.head_dim, spec_.head_dim),
                               Activation::kSigmoid, AsHeads(out, spec_.heads));
  }
}

void AttentionLayer::AddOutput(const Matrix& attended, const Matrix& sums) {
  const Matrix x =
      latent_ ? latent_->Expand(workspace_->backend(), AsHeads(attended, spec_.heads)) : attended;
  output_.AddTo(*workspace_, x, output_norm_, sums);
}

}  // namespace kvlab
