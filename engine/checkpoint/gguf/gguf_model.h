#pragma once

#include <optional>

#include "common/base/error.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/gguf/gguf_file.h"

// These functions read a model's configuration, tokenizer, chat template and weights from its GGUF
// files. If they meet something that kvlab does not support, they throw an error that names it.
namespace kvlab {

struct GgufModel {
  explicit GgufModel(GgufFile file) : first(std::move(file)), tensors(first.tensors()) {}

  GgufFile first;       // Of a split model's files, only the first has the metadata.
  GgufTensors tensors;  // Those of all the files.
  // The files' contents, each with the mapping that keeps it in memory.
  std::vector<std::pair<std::string_view, std::shared_ptr<const char>>> mapped;
};

ModelConfig GgufConfig(const GgufModel& model, const RopeScaling& rope);

// The tokenizer gives the same ids as llama.cpp does when it is told to recognize special tokens.
Tokenizer GgufTokenizer(const GgufFile& file);
std::optional<ChatTemplate> GgufChatTemplate(const GgufFile& file);

// The weights have transformers' names and layout, with one exception. If the model's norms
// multiply by 1 + w, their weights here already include the 1.
std::unique_ptr<WeightSource> GgufWeights(std::shared_ptr<const GgufModel> model,
                                          ModelConfig config);

// Calls `read`, which parses JSON that was generated from `file`. If that throws, this adds the
// GGUF file's name to the message, since the user has never seen the JSON.
template <typename Read>
auto ReadTranslated(const GgufFile& file, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    Fail(error.kind(), "{}, read as a {}", file.name(), error.what());
  }
}

}  // namespace kvlab
