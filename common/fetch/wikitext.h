#pragma once

#include <array>
#include <filesystem>
#include <string_view>

#include "common/base/spelling.h"
#include "common/fetch/progress.h"

namespace kvlab {

inline constexpr std::string_view kWikiTextPrefix = "wikitext-2:";
inline constexpr std::array<std::string_view, 3> kWikiTextNames = {
    "wikitext-2:test", "wikitext-2:valid", "wikitext-2:train"};

inline bool IsWikiText(std::string_view source) {
  return LowerAscii(source.substr(0, kWikiTextPrefix.size())) == kWikiTextPrefix;
}

// Returns the path of the text `source`, which is one of kWikiTextNames. The file is downloaded on
// first use, and checked against a known hash.
std::filesystem::path FetchWikiText(std::string_view source, const DownloadProgress& progress);

}  // namespace kvlab
