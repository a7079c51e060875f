#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace kvlab {

// A text that has yet to be opened: one file or built-in data set, or several in order.
struct PendingSource {
  std::vector<std::string> locations;  // From LocateText(). None: the coordinator has the text.
  std::string named_at;                // For errors: "FILE:LINE", or the flag.
};

// Locates `sources`, and refuses an empty or unknown name. Relative paths start from `folder`.
PendingSource LocateTexts(const std::vector<std::string>& sources,
                          const std::filesystem::path& folder, const std::string& named_at);

// For TextSpec::source: "a.txt", or "a.txt + wikitext-2:test".
std::string TextName(const std::vector<std::string>& sources);

// Gives the file of a built-in data set.
using TextFetcher = std::function<std::filesystem::path(const std::string& name)>;

// The parts, each normalized by itself, with a line feed after any but the last that lacks one.
// Refuses an empty part, and parts whose total is over the limit of a text.
std::string LoadText(const PendingSource& source, const TextFetcher& fetch);

}  // namespace kvlab
