#pragma once

#include <filesystem>
#include <string_view>

#include "common/fetch/progress.h"

namespace kvlab {

// Whether a text source is meant as a built-in data set, that is, starts with "wikitext-2:".
bool IsWikiText(std::string_view source);

// The cached file of "wikitext-2:test" or "wikitext-2:valid", downloaded once and checked against
// a pinned hash. If that fails, the error says how to give a local file instead.
std::filesystem::path FetchWikiText(std::string_view source, const DownloadProgress& progress);

}  // namespace kvlab
