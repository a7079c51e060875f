#include "engine/model/layer.h"

#include "engine/blocks/delta_net.h"
#include "engine/blocks/experts.h"
#include "engine/blocks/layer_end.h"
#include "engine/blocks/mlp.h"

namespace kvlab {

Layer::Layer(const ModelConfig& config, int index, Type type, const Arena& arena)
    : weights(arena, config, type, fmt::format("layers.{}.", index)) {
  const LayerSpec& spec = config.layers[index];
  if (spec.attention() != nullptr) {
    mixer.reset(attention = new AttentionLayer(weights, *spec.attention(), index));
  } else {
    mixer = MakeBlock(weights, std::get<DeltaNetSpec>(spec.mixer));
  }
  rest.push_back(spec.experts ? MakeBlock(weights, *spec.experts, spec.feed_forward)
                              : MakeBlock(weights, spec.feed_forward));
  if (config.layer_input_width > 0) rest.push_back(MakeLayerInput(weights, index));
  if (config.layer_scalars) rest.push_back(MakeLayerScalar(weights));
}

int FirstLayerOfWanted(const ModelConfig& config, int end) {
  int layer = end - 1;
  while (layer > 0 && config.layers[layer].borrows()) --layer;
  return layer;
}

}  // namespace kvlab
