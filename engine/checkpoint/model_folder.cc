#include "engine/checkpoint/model_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/json_fields.h"
#include "engine/checkpoint/mapped_file.h"
#include "engine/checkpoint/safetensors.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& file) {
  std::error_code unreadable;
  return fs::exists(file, unreadable);
}

void WarnOfBos(const fs::path& file, bool adds, std::vector<std::string>& warnings) {
  if (!Exists(file)) return;
  try {
    if (JsonFile(ReadFile(file), kTokenizerConfigFile).root()["add_bos_token"].Flag(adds) == adds) {
      return;
    }
    warnings.push_back(fmt::format(
        "{} has add_bos_token = {}, but kvlab goes by {}, and starts each span {} a BOS token",
        kTokenizerConfigFile, !adds, kTokenizerFile, adds ? "with" : "without"));
  } catch (const Error& error) {
    warnings.push_back(fmt::format("add_bos_token was not checked: {}", error.what()));
  }
}

}  // namespace

bool HasWeights(const fs::path& folder) {
  return Exists(folder / kSingleWeightsFile) || Exists(folder / kWeightsIndexFile);
}

void RefuseAdapter(const fs::path& folder) {
  if (!Exists(folder / kAdapterConfigFile)) return;
  Refuse(
      "{} holds an adapter ({}), which kvlab does not apply; merge it with PEFT's "
      "merge_and_unload() and save that model to a folder of its own{}",
      folder.string(), kAdapterConfigFile,
      HasWeights(folder) ? ", or move the adapter away to run the base model" : "");
}

void RequireTokenizerFile(const fs::path& folder) {
  if (Exists(folder / kTokenizerFile)) return;
  for (const char* other : {"vocab.json", "merges.txt", "tokenizer.model"}) {
    if (!Exists(folder / other)) continue;
    Refuse(
        "{} has {} but no {}; make one in Python, with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        folder.string(), other, kTokenizerFile);
  }
}

std::optional<int32_t> BosOf(const ModelConfig& config, const Tokenizer& tokenizer) {
  if (tokenizer.bos() || !config.needs_bos) return tokenizer.bos();
  const AddedTokenIds& added = tokenizer.added_tokens();
  if (const auto named = added.find("<bos>"); named != added.end()) return named->second;
  if (std::ranges::any_of(added, [&](const auto& token) { return token.second == config.bos_id; }))
    return config.bos_id;
  Refuse(
      "this model needs a BOS token before a text, but {} puts none there and has no <bos>, and no "
      "bos_token_id in {} names one of its added tokens",
      kTokenizerFile, kConfigFile);
}

std::vector<std::string> ModelWarnings(const fs::path& folder, const WeightSource& weights,
                                       const Tokenizer& tokenizer) {
  std::vector<std::string> warnings = weights.config().warnings;
  std::vector<std::string> unused = weights.UnusedTensors();
  for (std::string& name : unused) name = Quoted(name);
  if (!unused.empty()) {
    warnings.push_back(fmt::format(
        "the weights have tensors that config.json does not ask for, which are left out: {}",
        FewNames(unused)));
  }
  if (Exists(folder / kSingleWeightsFile) && Exists(folder / kWeightsIndexFile)) {
    warnings.push_back(fmt::format("{} is run, as in transformers, and not the shards of {}",
                                   kSingleWeightsFile, kWeightsIndexFile));
  }
  if (Exists(folder / "adapter_model.safetensors")) {
    warnings.push_back(
        fmt::format("adapter_model.safetensors has no {}, and is left out", kAdapterConfigFile));
  }
  const std::optional<int32_t> bos = BosOf(weights.config(), tokenizer);
  if (!weights.config().needs_bos)
    WarnOfBos(folder / kTokenizerConfigFile, bos.has_value(), warnings);
  return warnings;
}

std::vector<std::string> DecidingFiles(const fs::path& folder) {
  std::vector<std::string> names = WeightFileNames(folder);
  names.insert(names.begin(), {kConfigFile, kTokenizerFile});
  return names;
}

Stamp StampOfFile(const fs::path& file) {
  constexpr int kTimeGrainSeconds = 2;
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return {};
  return {fmt::format("{} {} {} {} {}.{} {}.{}", file.string(), status.st_dev, status.st_ino,
                      status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                      status.st_ctim.tv_sec, status.st_ctim.tv_nsec),
          status.st_size, std::time(nullptr) - status.st_ctim.tv_sec > kTimeGrainSeconds};
}

Stamp StampOf(const fs::path& folder) {
  Stamp stamp{std::to_string(FailedMappedReads())};
  try {
    for (const std::string& name : DecidingFiles(folder)) {
      const Stamp own = StampOfFile(folder / name);
      stamp = {stamp.text + '\n' + own.text, stamp.bytes + own.bytes, stamp.settled && own.settled};
    }
  } catch (const Error& error) {
    stamp.text += error.what();  // The weights are gone, or their index is half written.
  }
  return stamp;
}

}  // namespace kvlab
