#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

struct AddedToken {
  int32_t id = 0;
  bool single_word = false;  // It does not match next to a letter or a digit.
  bool lstrip = false;       // It absorbs the white space before it.
  bool rstrip = false;       // It absorbs the white space after it.
};

// The `added_tokens` of tokenizer.json, which are matched literally before the text is split up.
class AddedTokens {
 public:
  using Encode = std::function<void(std::string_view stretch, int64_t offset)>;

  void Add(const std::string& content, const AddedToken& token);

  // Appends the added tokens found in `text` to `out`, preferring the longest match, and calls
  // `encode` on the text between them. `offset` is the position of `text` in the whole input.
  void Split(std::string_view text, int64_t offset, Tokens& out, const Encode& encode) const;

 private:
  using Entry = std::pair<const std::string, AddedToken>;

  const Entry* Match(std::string_view text) const;

  std::map<std::string, AddedToken, std::less<>> tokens_;
  // For each first byte, the lengths of the tokens that start with it, longest first.
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;
};

}  // namespace kvlab
