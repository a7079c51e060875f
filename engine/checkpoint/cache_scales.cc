#include "engine/checkpoint/cache_scales.h"

#include <fmt/format.h>

#include <cmath>
#include <initializer_list>
#include <variant>
#include <vector>

#include "engine/quant/stored_weights.h"

namespace kvlab {
namespace {

// Removes the tensors that have those names in an attention module, and returns them. ModelOpt puts
// them under a projection, compressed-tensors under the module itself, and vLLM under "attn".
RawTensors TakeNamed(const std::string& module, std::initializer_list<const char*> names,
                     RawTensors& tensors) {
  RawTensors taken;
  for (const char* name : names) {
    for (const char* inner : {"", "attn.", "q_proj.", "k_proj.", "v_proj.", "qkv_proj."})
      taken.insert(tensors.extract(module + inner + name));
  }
  return taken;
}

// One for each KV head, or none if the tensor holds no such scales.
std::vector<float> ScalesOfHeads(const RawTensor& tensor, int heads) {
  const std::optional<Encoding> encoding = EncodingOfDtype(tensor.dtype);
  if (!encoding || encoding == Encoding::kFp8 || (tensor.elements != 1 && tensor.elements != heads))
    return {};
  const StoredMatrix stored{*encoding, 1, tensor.elements, tensor.bytes.data()};
  std::vector<float> scales(heads);
  for (int head = 0; head < heads; ++head) {
    scales[head] = StoredWeight(stored, head % tensor.elements);
    if (!std::isfinite(scales[head]) || scales[head] <= 0) return {};
  }
  return scales;
}

CacheScales TakeOfLayer(const std::string& module, int heads, bool for_fp8, RawTensors& tensors) {
  // Queries and attention's weights stay exact here, and a symmetric scheme has no zero point.
  TakeNamed(module,
            {"q_scale", "q_proj.output_scale", "prob_scale", "prob_output_scale", "q_zero_point",
             "k_zero_point", "v_zero_point", "output_zero_point"},
            tensors);
  CacheScales scales;
  const auto read = [&](std::initializer_list<const char*> names, std::vector<float>& side) {
    for (const auto& [name, tensor] : TakeNamed(module, names, tensors)) {
      side = ScalesOfHeads(tensor, heads);
      if (!for_fp8) {
        scales.fault = "config.json's kv_cache_scheme is not static, symmetric FP8";
      } else if (side.empty()) {
        scales.fault =
            fmt::format("tensor {} is neither one positive number nor one for each of {} KV heads",
                        name, heads);
      }
    }
  };
  read({"k_scale", "kv_scale", "k_proj.output_scale"}, scales.keys);
  read({"v_scale", "v_proj.output_scale"}, scales.values);
  if (scales.values.empty()) scales.values = scales.keys;  // As in vLLM.
  if (scales.fault.empty() && scales.keys.size() != scales.values.size())
    scales.fault = fmt::format("tensor {}k_scale is missing beside the values' scale", module);
  for (const auto& [name, tensor] : TakeNamed(module, {"k_bias", "v_bias"}, tensors))
    scales.fault = fmt::format("tensor {} shifts the cache as well", name);
  return scales;
}

}  // namespace

void TakeCacheScales(const std::string& prefix, RawTensors& tensors, ModelConfig& config) {
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    auto* const spec = std::get_if<AttentionSpec>(&config.layers[layer].mixer);
    if (spec == nullptr) continue;
    spec->cache_scales = TakeOfLayer(fmt::format("{}layers.{}.self_attn.", prefix, layer),
                                     spec->kv_heads, config.cache_scheme_is_fp8, tensors);
  }
}

}  // namespace kvlab
