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

// Whether a text source is meant as a built-in data set.
inline bool IsWikiText(std::string_view source) {
  return LowerAscii(source.substr(0, kWikiTextPrefix.size())) == kWikiTextPrefix;
}

// The cached file of one of kWikiTextNames, downloaded once and checked against a pinned hash.
// If that fails, the error says how to give a local file instead.
std::filesystem::path FetchWikiText(std::string_view source, const DownloadProgress& progress);

}  // namespace kvlab
