#include "engine/model/layer.h"

namespace kvlab {

Layer::Layer(const ModelConfig& config, int index, Type type, const Arena& arena)
    : weights(arena, config, type, fmt::format("layers.{}.", index)) {
  const LayerSpec& spec = config.layers[index];
  if (spec.attention() != nullptr) {
    blocks.emplace_back(attention = new AttentionLayer(weights, *spec.attention(), index));
  } else {
    blocks.push_back(MakeDeltaNet(weights, std::get<DeltaNetSpec>(spec.mixer)));
  }
  blocks.push_back(spec.experts ? MakeExperts(weights, *spec.experts, spec.feed_forward)
                                : MakeMlp(weights, spec.feed_forward));
  if (config.layer_input_width > 0) blocks.push_back(MakeLayerInput(weights, index));
  if (config.layer_scalars) blocks.push_back(MakeLayerScalar(weights));
}

int FirstLayerOfWanted(const ModelConfig& config, int end) {
  int layer = end - 1;
  while (layer > 0 && config.layers[layer].reuses_kv()) --layer;
  return layer;
}

}  // namespace kvlab
