#include "engine/checkpoint/mlx_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/error.h"

namespace kvlab {
namespace {

// Makes a tensor "MODULE.EXPERT.`part`" of each slice of the one named `name`, if there is one.
void Unstack(const std::string& name, const std::string& module, const std::string& part, int count,
             RawTensors& tensors) {
  const auto entry = tensors.extract(name);
  if (!entry) return;
  const RawTensor& all = entry.mapped();
  if (all.elements == 0 || all.shape.empty() || all.shape[0] != count) {
    Refuse("tensor {} has shape [{}], but config.json implies a stack of {} experts", name,
           fmt::join(all.shape, ", "), count);
  }
  const size_t size = all.bytes.size() / count;
  for (int expert = 0; expert < count; ++expert) {
    tensors[fmt::format("{}.{}.{}", module, expert, part)] = {
        all.dtype, std::vector(all.shape.begin() + 1, all.shape.end()), all.elements / count,
        all.bytes.substr(expert * size, size)};
  }
}

// MLX stacks each projection over the experts, in a module whose name depends on the family.
void UnstackExperts(const std::string& layer, const ExpertsSpec& spec, RawTensors& tensors) {
  for (const char* stack : {"mlp.switch_mlp", "experts.switch_glu", "mlp.experts"}) {
    for (const char* projection : {"gate_proj", "up_proj", "down_proj"}) {
      for (const char* kind : {"weight", "bias"}) {
        const std::string part = fmt::format("{}.{}", projection, kind);
        Unstack(fmt::format("{}{}.{}", layer, stack, part), layer + spec.module, part, spec.count,
                tensors);
      }
    }
  }
}

}  // namespace

void UndoMlxLayout(const std::string& prefix, RawTensors& tensors, ModelConfig& config) {
  std::vector<RawTensor*> convolutions;
  for (int index = 0; index < config.layer_count(); ++index) {
    const std::string layer = fmt::format("{}layers.{}.", prefix, index);
    if (const auto& experts = config.layers[index].experts)
      UnstackExperts(layer, *experts, tensors);
    const auto found = tensors.find(layer + "linear_attn.conv1d.weight");
    if (found != tensors.end()) convolutions.push_back(&found->second);
  }
  // MLX renames Qwen3.5's tensors, turns each convolution to [channels, taps, 1] and adds 1 to the
  // norms, all in one step. That shape is also how it knows that the norms have their 1.
  const auto is_turned = [](const RawTensor* tensor) {
    return tensor->shape.size() == 3 && tensor->shape[1] > 1 && tensor->shape[2] == 1;
  };
  if (prefix != "language_model.model." || convolutions.empty() ||
      !std::ranges::all_of(convolutions, is_turned))
    return;
  for (RawTensor* tensor : convolutions) std::swap(tensor->shape[1], tensor->shape[2]);
  config.norm_adds_one = false;
}

}  // namespace kvlab
