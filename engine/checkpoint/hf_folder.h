#pragma once

#include <filesystem>

#include "engine/checkpoint/tensor_store.h"

// The files of a model's folder, as transformers saves it.
namespace kvlab {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kSingleWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// Refuses a folder whose tokenizer is only in an older format, and says how to convert it.
void RefuseOldTokenizer(const std::filesystem::path& folder);

// As in transformers, a single file is preferred to an index. Refuses a folder that has neither.
std::vector<std::string> WeightFileNames(const std::filesystem::path& folder);

// These two are in safetensors.cc. The first returns the files that an index names, sorted and each
// once. The second refuses a file whose header does not describe its bytes exactly.
std::vector<std::string> ShardNames(std::string_view index_json);
TensorFile MapSafetensors(const std::filesystem::path& file);

}  // namespace kvlab
