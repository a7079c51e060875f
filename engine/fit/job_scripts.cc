#include "engine/fit/job_scripts.h"

#include <algorithm>

#include "common/job/scripts.h"

namespace kvlab {
namespace {

FillArray CacheReader(const AttentionLayer& layer, Side side) {
  return [&layer, side](std::span<float> x) {
    DownloadCacheCopy(layer.workspace().backend(), layer.cache().side(side), x);
  };
}

// Before RoPE if the keys are.
void DownloadQueries(AttentionLayer& layer, int64_t tokens, std::span<float> x) {
  Backend& backend = layer.workspace().backend();
  const AttentionShape& shape = layer.shape();
  for (const TokenRange& tile : Tiles({0, tokens}, shape.tile)) {
    const Heads queries = layer.Queries(tile, !layer.keys_before_rope());
    // With their gates, if they have any, the rows have no gaps.
    const std::vector<float> rows = DownloadFloats(
        backend,
        {queries.data, queries.type, tile.size(), queries.token_stride, queries.token_stride});
    for (int64_t t = 0; t < tile.size(); ++t) {
      for (int head = 0; head < shape.heads; ++head) {
        std::copy_n(&rows[t * queries.token_stride + head * queries.head_stride], shape.head_dim,
                    &x[(head * tokens + tile.begin + t) * shape.head_dim]);
      }
    }
    layer.workspace().KeepAlive();
  }
}

}  // namespace

JobScripts::JobScripts(const std::vector<Script>& scripts, const std::string& python,
                       std::function<void()> keep_alive)
    : scripts_(scripts) {
  if (!scripts.empty()) host_.emplace(python, std::move(keep_alive));
}

ScriptCall JobScripts::Call(AttentionLayer& layer, const Codec& codec, Side side, FillArray x,
                            int64_t tokens) const {
  const AttentionShape shape = layer.shape();
  return {.script = ScriptOf(codec, scripts_),
          .codec = codec,
          .layer = layer.index(),
          .side = side,
          .kv_heads = shape.kv_heads,
          .tokens = tokens,
          .head_dim = shape.head_dim,
          .heads = shape.heads,
          .hidden = shape.hidden,
          .x = std::move(x),
          .keys = CacheReader(layer, Side::kKeys),
          .w_o =
              [&layer](std::span<float> w_o) {
                DownloadFloats(layer.workspace().backend(), layer.output().weight, w_o);
              },
          .scope = layer.workspace().place(),
          .window = layer.spec().window,
          .queries = [&layer, tokens](
                         std::span<float> queries) { DownloadQueries(layer, tokens, queries); }};
}

std::vector<Table> JobScripts::Fit(AttentionLayer& layer, const CodecUse& use, int scope) {
  ScriptCall call =
      Call(layer, use.codec, use.side, CacheReader(layer, use.side), layer.shape().length);
  call.scope = scope;
  std::vector<Table> tables;
  for (ScriptTable& table : host_.value().Fit(call)) {
    tables.push_back({.name = TablePrefix(use) + table.name,
                      .layer = layer.index(),
                      .npy = std::move(table.npy)});
  }
  return tables;
}

RunScript JobScripts::Bind(AttentionLayer& layer, const CodecUse& use, int64_t block,
                           const std::vector<Table>& tables) {
  return [this, &layer, use, block, &tables](const FillArray& x) {
    const std::string prefix = TablePrefix(use);
    std::vector<ScriptTable> own;
    for (const Table& table : tables) {
      if (table.owner != use.owner || table.layer != layer.index() ||
          !table.name.starts_with(prefix))
        continue;
      own.push_back({table.name.substr(prefix.size()), table.npy});
    }
    const ScriptCall call = Call(layer, use.codec, use.side, x, layer.shape().length);
    Quantized quantized = host_.value().Quantize(call, own, block);
    looks_ahead_ |= quantized.looks_ahead;
    return ScriptedCopy{std::move(quantized.decoded), quantized.bits};
  };
}

ScoreByScript JobScripts::BindScorer(AttentionLayer& layer, const Codec& scorer) {
  return [this, &layer, &scorer](const ReadContext& read) {
    ScriptCall call = Call(layer, scorer, Side::kKeys, std::bind_front(read, Side::kKeys),
                           layer.workspace().sequence().context);
    call.keys = call.x;
    call.values = std::bind_front(read, Side::kValues);
    return host_.value().Score(call);
  };
}

}  // namespace kvlab
