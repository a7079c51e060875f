#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// Refuses text that is not UTF-8, with the offset of the first bad byte.
void RequireUtf8(std::string_view text);

// The first character of UTF-8 text that is not empty.
inline std::string_view FirstCharacter(std::string_view text) {
  return text.substr(0, std::max(std::countl_one(static_cast<unsigned char>(text[0])), 1));
}

struct NormalizedText {
  std::string text;
  std::vector<int64_t> origins;  // For each byte, its place in the original; never decreasing.
};

// Unicode NFC of valid UTF-8, as the `tokenizers` library computes it, in O(n log n).
NormalizedText NormalizeNfc(std::string_view text);

}  // namespace kvlab
