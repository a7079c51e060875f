#include "engine/architectures/config.h"

#include <algorithm>

#include "common/base/error.h"
#include "engine/architectures/config_reader.h"

// ROW(`model_type` in config.json, its reader). Each reader has a file in this folder.
#define KVLAB_ARCHITECTURES(ROW)           \
  ROW("gemma3", ReadGemma3)                \
  ROW("gemma4", ReadGemma4)                \
  ROW("gemma4_unified", ReadGemma4Unified) \
  ROW("gpt_oss", ReadGptOss)               \
  ROW("llama", ReadLlama)                  \
  ROW("ministral", ReadMistral)            \
  ROW("ministral3", ReadMinistral3)        \
  ROW("mistral", ReadMistral)              \
  ROW("mistral3", ReadMistral3)            \
  ROW("phi3", ReadPhi3)                    \
  ROW("qwen2", ReadQwen2)                  \
  ROW("qwen3", ReadQwen3)                  \
  ROW("qwen3_moe", ReadQwen3Moe)           \
  ROW("qwen3_5", ReadQwen35)               \
  ROW("qwen3_5_moe", ReadQwen35Moe)

namespace kvlab {

#define KVLAB_DECLARE_READER(name, Read) void Read(ConfigReader& config);
KVLAB_ARCHITECTURES(KVLAB_DECLARE_READER)

namespace {

struct Architecture {
  std::string name;
  void (*read)(ConfigReader&);
};

// The text model of one that also sees images has the same type, with "_text" after it.
Architecture FindArchitecture(const JsonField& model_type) {
#define KVLAB_ARCHITECTURE(name, Read) {name, Read},
  const std::vector<Architecture> known{KVLAB_ARCHITECTURES(KVLAB_ARCHITECTURE)};
  for (const Architecture& architecture : known) {
    if (model_type.Text() == architecture.name ||
        model_type.Text() == architecture.name + "_text") {
      return architecture;
    }
  }
  const std::vector<std::string> names = NamesOf(known);
  model_type.Reject(fmt::format("the supported architectures are {} and {}",
                                fmt::join(names.begin(), names.end() - 1, ", "), names.back()));
}

}  // namespace

CacheShapes CachesOf(const ModelConfig& config) {
  CacheShapes caches;
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    if (config.layers[layer].has_cache()) caches.push_back(CacheOf(config, layer));
  }
  return caches;
}

ModelConfig ParseModelConfig(std::string_view json, const RopeScaling& rope) {
  const JsonFile file(json, "config.json");
  const auto [name, read] = FindArchitecture(file.root()["model_type"]);
  ConfigReader config(file.root(), rope);
  config.model.family = name;
  read(config);
  if (CachesOf(config.model).empty()) {
    Refuse("config.json: no layer is full_attention, so the model has no KV cache to quantize");
  }
  if (config.model.quantized_as == "mxfp4" && !config.model.layers[0].experts) {
    file.root()["quantization_config"]["quant_method"].Reject("that is supported only for experts");
  }
  config.CheckUnreadKeys(name);
  return config.model;
}

}  // namespace kvlab
