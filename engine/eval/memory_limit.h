#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {

// Parses a size such as 8G, 1.5GB or 512MiB into bytes, rounding down. Units are powers of 1,024.
inline int64_t ParseMemoryLimit(std::string_view text) {
  constexpr std::string_view kPrefixes = "kmgt";
  double bytes = 0;
  const char* end = text.data() + text.size();
  const char* stop = std::from_chars(text.data(), end, bytes, std::chars_format::fixed).ptr;
  std::string unit = LowerAscii({stop, end});
  unit.erase(0, unit.find_first_not_of(' '));
  if (const size_t prefix = kPrefixes.find(unit[0]); prefix != std::string_view::npos) {
    bytes = std::ldexp(bytes, 10 * static_cast<int>(prefix + 1));
    unit.erase(0, unit.substr(1).starts_with('i') ? 2 : 1);
  }
  if ((unit.empty() || unit == "b") && bytes >= 1 && bytes <= 0x1p50) {
    return static_cast<int64_t>(bytes);
  }
  Refuse("--memory-limit is {}; allowed: a size from 1 byte to 1024T, such as 8G, 1.5G or 512MiB",
         Quoted(text));
}

}  // namespace kvlab
