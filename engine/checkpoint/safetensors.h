#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/quant/stored_matrix.h"

namespace kvlab {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";

// The files that the text of an index names, sorted, each once. Each is a plain file name.
std::vector<std::string> ShardNames(std::string_view index_json);

// The names of a model folder's weight files. As in transformers, a single file comes before an
// index. Refuses a folder that has neither.
std::vector<std::string> WeightFileNames(const std::filesystem::path& folder);

struct RawTensor {
  std::string dtype;  // As the file spells it: "BF16", "F32", "I64", ...
  std::vector<int64_t> shape;
  int64_t elements = 0;
  std::string_view bytes;  // Inside the file; for a dtype of known width, all of `elements`.
};

using RawTensors = std::map<std::string, RawTensor>;

// Nothing for a dtype that is not BF16, F16, F32 or F8_E4M3.
std::optional<Encoding> EncodingOfDtype(std::string_view dtype);

// A safetensors file, mapped read-only for as long as this object lives.
class SafetensorsFile {
 public:
  // Refuses a file that is cut off, or whose header does not describe its bytes exactly.
  explicit SafetensorsFile(const std::filesystem::path& file);

  const RawTensors& tensors() const { return tensors_; }
  std::string_view contents() const { return {mapping_.get(), size_}; }

 private:
  std::shared_ptr<const char> mapping_;
  size_t size_ = 0;
  RawTensors tensors_;
};

// Lets a part of a mapped file leave this process's memory. It can still be read.
void ReleaseMapped(std::string_view bytes);

}  // namespace kvlab
