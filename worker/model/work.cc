#include "worker/model/work.h"

#include "worker/model/layer_weights.h"
#include "worker/model/pass_shape.h"

namespace kvlab {
namespace {

double FlopsPerToken(const Matrix& weight) {
  return 2.0 * static_cast<double>(weight.rows * weight.cols);
}

}  // namespace

double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored) {
  const auto length = static_cast<double>(context + scored);
  double flops = 2.0 * static_cast<double>(scored * config.hidden * config.vocab);
  Arena counter;
  for (int layer = CacheLayers(config).front(); layer < std::ssize(config.layers); ++layer) {
    const LayerWeights weights(counter, config, Type::kF32, layer);
    const bool attends = config.layers[layer] == Mixer::kAttention;
    const bool last = layer + 1 == std::ssize(config.layers);
    const double tokens = last ? static_cast<double>(scored) : length;
    for (const MatrixPart& part : weights.matrices) flops += tokens * FlopsPerToken(part.target);
    // What later tokens depend on is computed for all.
    flops += (length - tokens) * FlopsPerToken(attends ? weights.attention.key_value.weight
                                                       : weights.delta_net.mixed.weight);
    if (attends) flops += 4.0 * config.heads * config.head_dim * tokens * (length - tokens / 2);
  }
  return flops;
}

}  // namespace kvlab
