#include "engine/fit/job_scripts.h"

#include <algorithm>

#include "common/job/scripts.h"

namespace kvlab {
namespace {

void DownloadQueries(const LayerView& layer, int64_t tokens, bool after_rope, std::span<float> x) {
  Backend& backend = layer.backend();
  const AttentionShape& shape = layer.shape();
  for (const TokenRange& tile : Tiles({0, tokens}, shape.tile)) {
    const Heads queries = layer.projections.query(tile, after_rope);
    // Download whole rows and pick out the queries, since some models put a gate after each query.
    const std::vector<float> rows = DownloadFloats(
        backend,
        {queries.data, queries.type, tile.size(), queries.token_stride, queries.token_stride});
    for (int64_t t = 0; t < tile.size(); ++t) {
      for (int head = 0; head < shape.heads; ++head) {
        std::copy_n(&rows[t * queries.token_stride + head * queries.head_stride], shape.head_dim,
                    &x[(head * tokens + tile.begin + t) * shape.head_dim]);
      }
    }
    layer.device().keep_alive();
  }
}

}  // namespace

JobScripts::JobScripts(const std::vector<Script>& scripts, const std::string& python,
                       std::function<void()> keep_alive)
    : scripts_(scripts) {
  if (!scripts.empty()) host_.emplace(python, std::move(keep_alive));
}

ScriptCall JobScripts::Call(const LayerView& layer, const CodecUse& use, int64_t tokens,
                            const PartSource& x, const PartSource& keys) const {
  const AttentionShape& shape = layer.shape();
  return {.script = ScriptOf(use.codec, scripts_),
          .codec = use.codec,
          .layer = shape.layer,
          .side = use.side,
          .kv_heads = shape.kv_heads,
          .tokens = tokens,
          .head_dim = shape.width(use.side),
          .heads = shape.heads,
          .hidden = shape.hidden,
          .x = x,
          .keys = keys,
          .w_o =
              [&layer](std::span<float> w_o) {
                DownloadFloats(layer.backend(), layer.output_weight, w_o);
              },
          .scope = layer.sequence.index,
          .window = shape.window,
          // A script that gets its keys before RoPE also gets its queries before RoPE.
          .queries = std::bind_front(DownloadQueries, std::cref(layer), tokens, !use.before_rope)};
}

std::vector<Table> JobScripts::Fit(const LayerView& layer, const CodecUse& use, int scope) {
  const auto reader = [&](Side side) {
    return PartReader(layer.backend(), layer.cache.part(side).vectors);
  };
  ScriptCall call = Call(layer, use, layer.shape().length, reader(use.side), reader(Side::kKeys));
  call.scope = scope;
  std::vector<Table> tables;
  for (ScriptTable& table : host_.value().Fit(call)) {
    tables.push_back({.name = TablePrefix(use) + table.name,
                      .layer = layer.index(),
                      .npy = std::move(table.npy)});
  }
  return tables;
}

RunScript JobScripts::Bind(const LayerView& layer, const CodecUse& use, int64_t block,
                           const std::vector<Table>& tables) {
  return [this, &layer, use, block, &tables](const PartSource& x, const PartSource& keys) {
    const std::string prefix = TablePrefix(use);
    std::vector<ScriptTable> own;
    for (const Table& table : tables) {
      if (table.owner != use.owner || table.layer != layer.index() ||
          !table.name.starts_with(prefix))
        continue;
      own.push_back({table.name.substr(prefix.size()), table.npy});
    }
    const ScriptCall call = Call(layer, use, layer.shape().length, x, keys);
    Quantized quantized = host_.value().Quantize(call, own, block);
    looks_ahead_ |= quantized.looks_ahead;
    return ScriptedCopy{std::move(quantized.decoded), quantized.bits};
  };
}

ScoreByScript JobScripts::BindScorer(const LayerView& layer, const Codec& scorer) {
  const CodecUse use{.side = Side::kKeys, .codec = scorer};
  return [this, &layer, use](const PartSource& keys, const PartSource& values) {
    ScriptCall call = Call(layer, use, layer.sequence.context, keys, keys);
    call.values = values;
    return host_.value().Score(call);
  };
}

}  // namespace kvlab
