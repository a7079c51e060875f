#pragma once

#include <ggml.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json_fields.h"

struct gguf_context;

namespace kvlab {

struct GgufTensor {
  ggml_type type = GGML_TYPE_F32;
  std::vector<int64_t> shape;  // The outermost dimension comes first. Those of size 1 are left out.
  int64_t elements = 0;
  std::string_view bytes;  // Points into the file.
};

using GgufTensors = std::map<std::string, GgufTensor>;

// One GGUF file, as ggml reads it.
class GgufFile {
 public:
  // Refuses a file that is cut off or malformed. `contents` must outlive the use of tensors(), and
  // `name` is the file's name in errors.
  GgufFile(std::string_view contents, std::string name);

  const std::string& name() const { return name_; }
  const GgufTensors& tensors() const { return tensors_; }

  // An object with every key of the metadata, except the tokenizer's lists.
  JsonField metadata() const { return metadata_->root(); }

  // These return one of the tokenizer's lists, which is empty if the file lacks it.
  std::vector<std::string_view> Texts(const char* key) const;
  std::vector<double> Numbers(const char* key) const;

 private:
  std::string name_;
  std::shared_ptr<gguf_context> context_;
  std::unique_ptr<JsonFile> metadata_;
  GgufTensors tensors_;
};

// Writes `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

// Checks a file's header before ggml reads it. Throws, and says why, if the header is cut off or
// would make ggml abort or take too long.
void ScreenGgufHeader(std::string_view contents, const std::string& name);

}  // namespace kvlab
