#pragma once

#include <filesystem>
#include <functional>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/tensor_store.h"

namespace kvlab {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kModelOptConfigFile = "hf_quant_config.json";
inline constexpr const char* kSingleWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// Opens a folder as OpenCheckpoint() does. Before the checkpoint reads its chat template, it calls
// `fetch_template`, which can download the template's files.
std::shared_ptr<const Checkpoint> OpenHfFolder(const std::filesystem::path& folder,
                                               std::function<void()> fetch_template);

// Refuses a folder that has an older format of tokenizer but no tokenizer.json.
void RefuseOldTokenizer(const std::filesystem::path& folder);

// Lists the weight files. Like transformers, it prefers model.safetensors to an index of shards.
std::vector<std::string> WeightFileNames(const std::filesystem::path& folder);

// Returns the names of the files that an index of shards lists, sorted and without duplicates.
std::vector<std::string> ShardNames(std::string_view index_json);
// Maps a safetensors file into memory. Refuses one whose header does not match its contents.
TensorFile MapSafetensors(const std::filesystem::path& file);

}  // namespace kvlab
