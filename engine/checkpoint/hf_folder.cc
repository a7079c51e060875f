#include "engine/checkpoint/hf_folder.h"

#include "common/base/cache_files.h"
#include "common/base/files.h"
#include "engine/checkpoint/chat_files.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/encoding.h"
#include "engine/checkpoint/tensor_names.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

void WarnOfBos(const fs::path& file, bool adds, std::vector<std::string>& warnings) {
  if (!Exists(file)) return;
  try {
    if (JsonFile(ReadFile(file), kTokenizerConfigFile).root()["add_bos_token"].Flag(adds) == adds)
      return;
    warnings.push_back(fmt::format(
        "{} has add_bos_token = {}, but kvlab follows {}, and starts each span {} a BOS token",
        kTokenizerConfigFile, !adds, kTokenizerFile, adds ? "with" : "without"));
  } catch (const Error& error) {
    warnings.push_back(fmt::format("add_bos_token was not checked: {}", error.what()));
  }
}

class HfFolder final : public Checkpoint {
 public:
  HfFolder(const fs::path& folder, std::function<void()> fetch_template)
      : Checkpoint(folder), fetch_template_(std::move(fetch_template)) {
    if (!Has(kAdapterConfigFile)) return;
    Refuse(
        "{} holds an adapter ({}), which kvlab does not apply; merge it with PEFT's "
        "merge_and_unload() and save that model to a folder of its own{}",
        folder.string(), kAdapterConfigFile,
        HasWeights() ? ", or move the adapter away to run the base model" : "");
  }

  ModelConfig ReadConfig(const RopeScaling& rope) const override {
    const std::string json = ReadFile(path() / kConfigFile);
    ModelConfig config = ParseModelConfig(json, rope);
    ReadQuantization(json, config, ModelOptConfig());
    return config;
  }

  Tokenizer ReadTokenizer() const override {
    RefuseOldTokenizer(path());
    return Tokenizer(ReadFile(path() / kTokenizerFile));
  }

  std::unique_ptr<WeightSource> OpenWeights(Weights format,
                                            const RopeScaling& rope) const override {
    const std::string json = ReadFile(path() / kConfigFile);
    ModelConfig config = ParseModelConfig(json, rope);
    Quantization quantization = ReadQuantization(json, config, ModelOptConfig());
    TensorStore store{path().string()};
    for (const std::string& name : WeightFileNames(path()))
      store.files.push_back(MapSafetensors(path() / name));
    MapTensorNames(store, config);
    TakeCacheScales(quantization.cache_is_fp8, store, config);
    DropActivationScales(store, config);
    return MakeWeightSource(std::move(config), std::move(store), std::move(quantization), format);
  }

  bool HasWeights() const override { return Has(kSingleWeightsFile) || Has(kWeightsIndexFile); }

  std::optional<ChatTemplate> ReadChatTemplate() const override {
    fetch_template_();
    return ReadChatFiles(path());
  }

  std::vector<std::string> Warnings(const WeightSource& weights,
                                    const Tokenizer& tokenizer) const override {
    std::vector<std::string> warnings = weights.Warnings();
    if (Has(kSingleWeightsFile) && Has(kWeightsIndexFile)) {
      warnings.push_back(
          fmt::format("like transformers, kvlab loads {} and ignores the shards in {}",
                      kSingleWeightsFile, kWeightsIndexFile));
    }
    if (Has("adapter_model.safetensors")) {
      warnings.push_back(
          fmt::format("adapter_model.safetensors has no {}, and is left out", kAdapterConfigFile));
    }
    const bool adds_bos = BosOf(weights.config(), tokenizer).has_value();
    if (!weights.config().needs_bos) WarnOfBos(path() / kTokenizerConfigFile, adds_bos, warnings);
    return warnings;
  }

 private:
  bool Has(const char* file) const { return Exists(path() / file); }

  // Returns the text of hf_quant_config.json, or an empty string if it is absent. Its settings do
  // not change how any weight decodes, so Files() leaves it out.
  std::string ModelOptConfig() const {
    return Has(kModelOptConfigFile) ? ReadFile(path() / kModelOptConfigFile) : "";
  }

  std::vector<fs::path> Files() const override {
    std::vector<fs::path> files = {path() / kConfigFile, path() / kTokenizerFile};
    for (const std::string& name : WeightFileNames(path())) files.push_back(path() / name);
    return files;
  }

  std::function<void()> fetch_template_;
};

}  // namespace

void RefuseOldTokenizer(const fs::path& folder) {
  if (Exists(folder / kTokenizerFile)) return;
  for (const char* other : {"vocab.json", "merges.txt", "tokenizer.model"}) {
    if (!Exists(folder / other)) continue;
    Refuse(
        "{} has {} but no {}; make one in Python, with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        folder.string(), other, kTokenizerFile);
  }
}

std::vector<std::string> WeightFileNames(const fs::path& folder) {
  if (Exists(folder / kSingleWeightsFile)) return {kSingleWeightsFile};
  if (Exists(folder / kWeightsIndexFile)) return ShardNames(ReadFile(folder / kWeightsIndexFile));
  Refuse("{} has neither {} nor {}; weights must be in the safetensors format", folder.string(),
         kSingleWeightsFile, kWeightsIndexFile);
}

std::shared_ptr<const Checkpoint> OpenCheckpoint(const fs::path& path) {
  return OpenHfFolder(path, [] {});
}

std::shared_ptr<const Checkpoint> OpenHfFolder(const fs::path& folder,
                                               std::function<void()> fetch_template) {
  return std::make_shared<HfFolder>(folder, std::move(fetch_template));
}

}  // namespace kvlab
