#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace kvlab {

// `file` holds the whole model, or is any one of the files into which the model is split.
std::shared_ptr<const Checkpoint> OpenGguf(const std::filesystem::path& file);

// If `file` is named like NAME-00002-of-00003.gguf, this lists all the files of that split model.
// Otherwise it lists just `file`.
std::vector<std::string> GgufParts(const std::string& file);

// Picks from a repository's `files` the model whose name has the word `quant`, such as "Q4_K_M", as
// llama.cpp does. Returns all the files of that model. `repository` is used only in error messages.
std::vector<std::string> ChooseGguf(std::vector<std::string> files, const std::string& quant,
                                    const std::string& repository);

}  // namespace kvlab
