#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

struct NormalizedText {
  std::string text;
  std::vector<int64_t> origins;  // Each byte's offset in the input text. They never decrease.
};

// One step of a normalizer. It either applies NFC, or adds a prefix and replaces `from` with `to`.
struct Rewrite {
  bool nfc = false;
  std::string prefix;  // It is not added to an empty text.
  std::string from;    // If it is empty, nothing is replaced.
  std::string to;
};

// These normalize valid UTF-8 exactly as Hugging Face's `tokenizers` does, in O(n log n) time.
NormalizedText NormalizeNfc(std::string_view text);
NormalizedText Rewritten(std::string_view text, const std::vector<Rewrite>& steps);

}  // namespace kvlab
