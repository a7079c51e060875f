#include "engine/model/work.h"

#include "common/experiment/layers.h"
#include "engine/model/layer.h"

namespace kvlab {
namespace {

Work AfterPrefixWork(const ModelConfig& config, int64_t context, int64_t scored) {
  return LayersWork(config, CacheLayers(config).front(), config.layer_count(), context + scored,
                    scored);
}

}  // namespace

Work LayersWork(const ModelConfig& config, int begin, int end, int64_t length, int64_t wanted) {
  Work work;
  for (int index = begin; index < end; ++index) {
    const Layer layer(config, index);
    const int64_t tokens = index >= FirstLayerOfWanted(config, end) ? wanted : length;
    for (const auto& block : layer.blocks) work += block->Count(length, tokens);
  }
  return work;
}

Work LogitsWork(const ModelConfig& config, int64_t scored) {
  return {.products = Linear{{.rows = config.vocab, .cols = config.hidden}}.Flops(scored)};
}

Work ReferenceWork(const ModelConfig& config, int64_t context, int64_t scored) {
  return LayersWork(config, 0, config.layer_count(), context + scored, scored);
}

Work ArmWork(const ModelConfig& config, int64_t context, int64_t scored, const Arm& arm) {
  const int64_t length = context + scored;
  Work work = AfterPrefixWork(config, context, scored) + LogitsWork(config, 2 * scored);
  for (const int layer : CacheLayers(config)) {
    const Layer blocks(config, layer);
    if (QuantizerAt(arm, Side::kKeys, layer).before_rope) {
      work.products += blocks.attention->key_value().Flops(length);
    }
    const Keep& keep = QuantizerAt(arm, Side::kValues, layer).keep;
    if (keep.attended == 0) continue;
    // Ranking tokens by attention computes the logits twice: first for each softmax's denominator,
    // then for each token's weight. That costs as much as attending once. Ranking::kCausal needs
    // weights only for the window of recent tokens, so it costs half as much.
    work +=
        blocks.attention->CountQueries(length, keep.ranking == Ranking::kScored ? scored : length,
                                       keep.ranking == Ranking::kCausal ? 0.5 : 1);
  }
  return work;
}

Work BranchWork(const ModelConfig& config, int64_t context, int64_t scored) {
  const Work whole = AfterPrefixWork(config, context, scored) + LogitsWork(config, 2 * scored);
  const Work shared = AfterPrefixWork(config, context, 0);
  return {whole.products - shared.products, whole.attention - shared.attention};
}

Work ProbeWork(const ModelConfig& config, int64_t context, int64_t scored, const Probe& probe) {
  const bool projects = probe.kind == ProbeKind::kProjectionError;
  Work work;
  for (const int layer : CacheLayers(config)) {
    if (!projects && config.attention(layer).window > 0) continue;
    const Layer blocks(config, layer);
    work += blocks.attention->CountQueries(context + scored, scored, projects ? 2 : 1);
    if (projects) work.products += blocks.attention->output().Flops(2 * scored);
  }
  return work;
}

double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored) {
  return (AfterPrefixWork(config, context, scored) + LogitsWork(config, scored)).total();
}

}  // namespace kvlab
