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

// Byte-pair encoding. It starts from a word's characters or, if `bytes` is set, from its bytes.
class BytePairModel {
 public:
  // `model` is the member of that name in tokenizer.json. For a SentencePiece vocabulary, it may
  // have `scores`, with a number for each id, in place of `merges`.
  BytePairModel(const JsonField& model, bool bytes);

  int32_t size() const { return static_cast<int32_t>(vocab_.size()); }

  std::optional<int32_t> Find(const std::string& token) const;

  // Returns `text` as the vocabulary spells it. A byte-level vocabulary writes each byte as one
  // character, and any other vocabulary leaves the text unchanged.
  std::string Spelling(std::string_view text) const;

  // Counts the tokens that start with `start`, which must be in the vocabulary's alphabet.
  int64_t CountStartingWith(std::string_view start) const;

  // Appends the tokens of a word that starts at byte `offset`, in O(n log n) time. A character that
  // has no token is encoded as its bytes' tokens. If those are missing too, it is listed in
  // `out.lost`, and becomes the unknown token or is dropped.
  void Encode(std::string_view word, int64_t offset, Tokens& out) const;

 private:
  struct Merge {
    int32_t rank = 0;
    int32_t id = 0;
  };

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
  void DeriveMerges(const JsonField& scores);
  const Merge* FindMerge(int32_t left, int32_t right) const;

  std::unordered_map<std::string, int32_t> vocab_;
  // The key packs the ids of the left and right tokens.
  std::unordered_map<int64_t, Merge> merges_;
  std::array<std::optional<int32_t>, 256> byte_ids_;
  // For each merge, this holds the left token's last character followed by the right token's first.
  // If two adjacent characters are not listed, no merge can join them, so a long word can be cut
  // between them and each piece merged separately.
  std::unordered_set<std::string> boundaries_;
  std::optional<int32_t> unknown_;
  bool fuse_unknown_;
  bool bytes_;
  bool ignore_merges_;
};

}  // namespace kvlab
