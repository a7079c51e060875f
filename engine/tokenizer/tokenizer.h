#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace kvlab {

struct Tokens {
  std::vector<int32_t> ids;
  std::vector<int64_t> offsets;  // Each token's first byte in the text; never decreasing.

  void Append(int32_t id, int64_t offset) {
    ids.push_back(id);
    offsets.push_back(offset);
  }
};

// BPE over bytes or characters, giving the ids of Hugging Face's `tokenizers` library.
class Tokenizer {
 public:
  // Reads the text of tokenizer.json. Refuses by name any step that it does not implement.
  explicit Tokenizer(std::string_view json);
  ~Tokenizer();

  // `text` is UTF-8. No special tokens are added.
  Tokens Encode(std::string_view text) const;

  // The token that the post-processor would put first, if any.
  std::optional<int32_t> bos() const;

 private:
  struct Pipeline;
  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace kvlab
