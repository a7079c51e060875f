#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace kvlab {

// When a token is shown in its surrounding text, this many bytes precede it by default.
inline constexpr int64_t kLeadBytes = 200;

inline bool ContinuesCharacter(std::string_view text, int64_t at) {
  return at < std::ssize(text) && (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80;
}

// Returns the offset of the earliest UTF-8 character that starts at most `bytes` before `at`.
inline int64_t LeadStart(std::string_view text, int64_t at, int64_t bytes = kLeadBytes) {
  int64_t start = std::max<int64_t>(at - bytes, 0);
  while (start < at && ContinuesCharacter(text, start)) ++start;
  return start;
}

}  // namespace kvlab
