// What config.json says of a checkpoint that a quantizing tool has saved.

#include <algorithm>

#include "common/base/error.h"
#include "engine/architectures/config_reader.h"

namespace kvlab {
namespace {

constexpr const char* kUseTheOriginal =
    "use the original one, with weights = \"nf4\" if you want 4 bits";

// ModelOpt may give only the name of the format.
bool IsStaticFp8(const JsonField& scheme) {
  if (scheme.is_text()) return scheme.Text() == "FP8";
  return scheme["type"].Text("int") == "float" && scheme["num_bits"].Integer(1, 64, 8) == 8 &&
         scheme["symmetric"].Flag(true) &&
         (!scheme["dynamic"].given() || scheme["dynamic"].is_false());
}

// compressed-tensors and ModelOpt also save checkpoints in which they have only measured the cache.
bool LeavesWeightsAlone(const JsonField& quantization, std::string_view method) {
  if (method != "compressed-tensors" && method != "modelopt" && method != "unnamed") return false;
  const auto has_weights = [](const auto& group) { return group.second["weights"].given(); };
  return !quantization["quant_algo"].given() &&
         std::ranges::none_of(quantization["config_groups"].Members(), has_weights) &&
         quantization["transform_config"].Members().empty();
}

}  // namespace

void ConfigReader::ReadQuantization(const JsonField& part) {
  if (part["quantization"].given()) {
    Refuse("config.json has a quantization: the checkpoint is already quantized, by MLX; {}",
           kUseTheOriginal);
  }
  const JsonField quantization = part["quantization_config"];
  if (!quantization.given()) return;
  const JsonField scheme = quantization["kv_cache_scheme"].Or(quantization["kv_cache_quant_algo"]);
  if (scheme.given()) model.cache_scheme_is_fp8 = IsStaticFp8(scheme);
  const std::string method = quantization["quant_method"].Text("unnamed");
  if (scheme.given() && LeavesWeightsAlone(quantization, method)) return;
  if (method != "fp8" && method != "mxfp4") {
    Refuse(
        "config.json has a quantization_config (method {}): the checkpoint is already quantized, "
        "and not as fp8 or mxfp4; {}",
        Quoted(method), kUseTheOriginal);
  }
  model.quantized_as = method;
  model.fp8_block.clear();
  for (const JsonField& size : quantization["weight_block_size"].Items()) {
    model.fp8_block.push_back(size.Integer(1, kMaxWidth));
  }
}

}  // namespace kvlab
