#include "worker/model/work.h"

#include "common/layers.h"
#include "worker/model/layer_weights.h"
#include "worker/model/pass_shape.h"

namespace kvlab {
namespace {

double Flops(int64_t tokens, const Matrix& weight) {
  return 2.0 * static_cast<double>(tokens) * static_cast<double>(weight.rows * weight.cols);
}

double AttentionFlops(const ModelConfig& config, int64_t length, int64_t queries) {
  const auto count = static_cast<double>(queries);
  return 4.0 * config.heads * config.head_dim * count * (static_cast<double>(length) - count / 2);
}

LayerWeights ShapesOf(const ModelConfig& config, int layer) {
  return LayOut<LayerWeights>({}, config, Type::kF32, layer);
}

int LayerCount(const ModelConfig& config) { return static_cast<int>(config.layers.size()); }

Work AfterPrefixWork(const ModelConfig& config, int64_t context, int64_t scored) {
  return LayersWork(config, CacheLayers(config).front(), LayerCount(config), context + scored,
                    scored);
}

}  // namespace

Work LayersWork(const ModelConfig& config, int begin, int end, int64_t length, int64_t wanted) {
  Work work;
  for (int layer = begin; layer < end; ++layer) {
    const LayerWeights weights = ShapesOf(config, layer);
    const bool attends = config.layers[layer] == Mixer::kAttention;
    const int64_t tokens = layer + 1 == end ? wanted : length;
    for (const MatrixPart& part : weights.matrices) work.products += Flops(tokens, part.target);
    work.products += Flops(length - tokens, attends ? weights.attention.key_value.weight
                                                    : weights.delta_net.mixed.weight);
    if (attends) work.attention += AttentionFlops(config, length, tokens);
  }
  return work;
}

Work LogitsWork(const ModelConfig& config, int64_t scored) {
  return {.products = Flops(scored, {.rows = config.vocab, .cols = config.hidden})};
}

Work QueriesWork(const ModelConfig& config, int64_t length, int64_t queries, double passes) {
  return {Flops(queries, ShapesOf(config, CacheLayers(config).front()).attention.query.weight),
          passes * AttentionFlops(config, length, queries)};
}

Work ReferenceWork(const ModelConfig& config, int64_t context, int64_t scored) {
  return LayersWork(config, 0, LayerCount(config), context + scored, scored);
}

Work ArmWork(const ModelConfig& config, int64_t context, int64_t scored, const Arm& arm) {
  const int64_t length = context + scored;
  Work work = AfterPrefixWork(config, context, scored) + LogitsWork(config, 2 * scored);
  for (const int layer : CacheLayers(config)) {
    if (QuantizerAt(arm, Side::kKeys, layer).before_rope) {
      work.products += Flops(length, ShapesOf(config, layer).attention.key_value.weight);
    }
    const Keep& keep = QuantizerAt(arm, Side::kValues, layer).keep;
    if (keep.attended == 0) continue;
    // The keys are read for each softmax's sum, and again for the tokens that are counted, which
    // under a causal ranking are only the window's.
    work += QueriesWork(config, length, keep.ranking == Ranking::kScored ? scored : length,
                        keep.ranking == Ranking::kCausal ? 0.5 : 1);
  }
  return work;
}

Work ProbeWork(const ModelConfig& config, int64_t context, int64_t scored, const Probe& probe) {
  const bool projects = probe.kind == ProbeKind::kProjectionError;
  Work work;
  for (const int layer : CacheLayers(config)) {
    work += QueriesWork(config, context + scored, scored, projects ? 2 : 1);
    if (!projects) continue;
    work.products += Flops(2 * scored, ShapesOf(config, layer).attention.output.weight);
  }
  return work;
}

double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored) {
  return (AfterPrefixWork(config, context, scored) + LogitsWork(config, scored)).total();
}

}  // namespace kvlab
