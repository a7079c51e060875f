#include "engine/model/layer.h"

#include "engine/blocks/delta_net.h"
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
  feed_forward = MakeBlock(weights, spec.feed_forward);
}

}  // namespace kvlab
