#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

struct Tokens {
  std::vector<int32_t> ids;
  std::vector<int64_t> offsets;  // Each token's first byte in the text; never decreasing.
  // The characters of the normalized text that the tokens do not decode back to, each once.
  std::set<std::string> lost;

  void Append(int32_t id, int64_t offset) {
    ids.push_back(id);
    offsets.push_back(offset);
  }
};

using AddedTokenIds = std::map<std::string, int32_t>;

// BPE over bytes or characters, giving the ids of Hugging Face's `tokenizers` library. For one
// thread at a time.
class Tokenizer {
 public:
  // Reads the text of tokenizer.json. Refuses by name any step that it does not implement, and
  // steps that spell a space otherwise than the vocabulary does.
  explicit Tokenizer(std::string_view json);
  ~Tokenizer();

  // `text` is UTF-8. No special tokens are added. Refuses a text that its tokens do not decode back
  // to, as the normalizer left it. Only control characters other than tabs and line ends may be
  // lost, since some published vocabularies lack a few.
  Tokens Encode(std::string_view text) const;
  // The same, whatever is lost.
  Tokens EncodeUnchecked(std::string_view text) const;

  // Names the control characters that Encode() has lost so far, if there are any.
  std::optional<std::string> WarningOfDropped() const;

  // The token that comes before a text, if any. At first it is the post-processor's.
  std::optional<int32_t> bos() const { return bos_; }
  void set_bos(std::optional<int32_t> id) { bos_ = id; }

  const AddedTokenIds& added_tokens() const;

 private:
  struct Pipeline;
  std::unique_ptr<const Pipeline> pipeline_;
  std::optional<int32_t> bos_;
  mutable std::set<std::string> dropped_;  // Their code points, as "U+0004".
};

}  // namespace kvlab
