#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common/base/json_fields.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

inline constexpr int32_t kMaxTokenId = 1 << 30;

// Byte-pair encoding over characters, or with `bytes` over GPT-2's printable spelling of bytes.
class BytePairModel {
 public:
  // `model` is the member of that name in tokenizer.json.
  BytePairModel(const JsonField& model, bool bytes);

  int32_t size() const { return static_cast<int32_t>(vocab_.size()); }

  // The id of a token as the vocabulary spells it.
  std::optional<int32_t> Find(const std::string& token) const;

  // A text as the vocabulary would spell it.
  std::string Spelling(std::string_view text) const;

  // How many tokens start with `start`, as the vocabulary spells it.
  int64_t CountStartingWith(std::string_view start) const;

  // Appends the tokens of a word that starts at `offset`, in O(n log n). A character that has no
  // token falls back on its bytes. Failing that, it is listed in `out.lost`, and becomes the
  // unknown token or is dropped.
  void Encode(std::string_view word, int64_t offset, Tokens& out) const;

 private:
  struct Merge {
    int32_t rank = 0;
    int32_t id = 0;
  };

  // One of a word's tokens, linked to its neighbours by index.
  struct Symbol {
    int32_t id = 0;
    int64_t offset = 0;
    int64_t previous = 0;
    int64_t next = 0;
  };

  void EncodeCharacters(std::string_view word, int64_t offset, Tokens& out) const;
  // Merges the symbols, appends the resulting tokens to `out`, and clears the symbols.
  void Flush(std::vector<Symbol>& symbols, Tokens& out) const;
  void ReadMerges(const JsonField& merges);
  const Merge* FindMerge(int32_t left, int32_t right) const;

  std::unordered_map<std::string, int32_t> vocab_;
  std::unordered_map<int64_t, Merge> merges_;  // By both ids.
  std::array<std::optional<int32_t>, 256> byte_ids_;
  // The pair of characters that meet in each merge. No token spans any other pair, so a word of any
  // length can be merged in short pieces.
  std::unordered_set<std::string> boundaries_;
  std::optional<int32_t> unknown_;
  bool fuse_unknown_;
  bool bytes_;
  bool ignore_merges_;
};

}  // namespace kvlab
