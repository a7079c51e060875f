#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/checkpoint/weights.h"
#include "engine/tokenizer/tokenizer.h"

// What a model's folder shows as a whole.
namespace kvlab {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";

bool HasWeights(const std::filesystem::path& folder);

// Each refuses with what to do about it.
void RefuseAdapter(const std::filesystem::path& folder);
void RequireTokenizerFile(const std::filesystem::path& folder);

// The token that starts each span, if any. It is the tokenizer's own, but a model that needs one
// gets it even where the tokenizer leaves it to a chat template. Refuses such a model if it is not
// found.
std::optional<int32_t> BosOf(const ModelConfig& config, const Tokenizer& tokenizer);

// All that is doubtful about the model, a line each. Every tensor that a pass needs must have been
// asked of `weights`. Refuses a stored one that would change the model, and is not among those.
std::vector<std::string> ModelWarnings(const std::filesystem::path& folder,
                                       const WeightSource& weights, const Tokenizer& tokenizer);

// The names of the files that decide a result.
std::vector<std::string> DecidingFiles(const std::filesystem::path& folder);

// Of files, without reading them.
struct Stamp {
  std::string text;  // Differs once one has been written, replaced or removed.
  int64_t bytes = 0;
  bool settled = true;  // If not, another write this soon might leave `text` as it is.
};

// Its text is empty if the file cannot be reached, and errno says why.
Stamp StampOfFile(const std::filesystem::path& file);

// Of DecidingFiles(). It also differs once a read of any mapped file has failed.
Stamp StampOf(const std::filesystem::path& folder);

struct FoundModel {
  std::filesystem::path folder;
  PinnedModel pinned;
  Stamp stamp;  // From before its fingerprint was taken.
};

}  // namespace kvlab
