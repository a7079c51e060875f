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

}  // namespace

JobScripts::JobScripts(const std::vector<Script>& scripts, const std::string& python,
                       std::function<void()> keep_alive)
    : scripts_(scripts) {
  if (!scripts.empty()) host_.emplace(python, std::move(keep_alive));
}

ScriptCall JobScripts::Call(const AttentionLayer& layer, const CodecUse& use, FillArray x) const {
  const AttentionShape shape = layer.shape();
  return {.script = ScriptOf(use.codec, scripts_),
          .codec = use.codec,
          .layer = layer.index(),
          .side = use.side,
          .kv_heads = shape.kv_heads,
          .tokens = shape.length,
          .head_dim = shape.head_dim,
          .heads = shape.heads,
          .hidden = shape.hidden,
          .x = std::move(x),
          .keys = CacheReader(layer, Side::kKeys),
          .w_o =
              [&layer](std::span<float> w_o) {
                DownloadFloats(layer.workspace().backend(), layer.output().weight, w_o);
              },
          .window = layer.spec().window};
}

std::vector<Table> JobScripts::Fit(const AttentionLayer& layer, const CodecUse& use, int scope) {
  ScriptCall call = Call(layer, use, CacheReader(layer, use.side));
  call.scope = scope;
  std::vector<Table> tables;
  for (ScriptTable& table : host_.value().Fit(call)) {
    tables.push_back({.name = TablePrefix(use) + table.name,
                      .layer = layer.index(),
                      .npy = std::move(table.npy)});
  }
  return tables;
}

RunScript JobScripts::Bind(const AttentionLayer& layer, const CodecUse& use, int64_t block,
                           const std::vector<Table>& tables) {
  return [this, &layer, use, block, &tables](const FillArray& x) {
    const std::string prefix = TablePrefix(use);
    std::vector<ScriptTable> own;
    for (const Table& table : tables) {
      if (table.layer != layer.index() || !table.name.starts_with(prefix)) continue;
      own.push_back({table.name.substr(prefix.size()), table.npy});
    }
    const bool tested = std::ranges::count(tested_, std::pair(use, block)) > 0;
    const ScriptCall call = Call(layer, use, x);
    Quantized quantized = host_.value().Quantize(call, own, tested ? 0 : block);
    if (quantized.tested) tested_.emplace_back(use, block);
    looks_ahead_ |= quantized.looks_ahead;
    return ScriptedCopy{std::move(quantized.decoded), quantized.bits};
  };
}

}  // namespace kvlab
