#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// Finds and reads what the `source` of a model or a text names. Relative paths start from `folder`.
namespace kvlab {

// Returns an absolute path, with a leading ~ and symbolic links resolved.
std::filesystem::path LocatePath(const std::string& source, const std::filesystem::path& folder);

// Returns an absolute path, unless nothing is there and `source` can be a Hugging Face id.
std::string LocateModel(const std::string& source, const std::filesystem::path& folder);

// A text that has not been read yet. It joins one or more files or built-in texts, in order.
struct PendingSource {
  // Absolute paths, or names such as "wikitext-2:test". Empty if the coordinator has the text.
  std::vector<std::string> locations;
  std::string named_at;  // "FILE:LINE" or a flag, for errors.
  std::string name;      // For display, such as "a.txt" or "a.txt + wikitext-2:test".
};

// Locates `sources`, and refuses an empty or unknown name.
PendingSource LocateTexts(const std::vector<std::string>& sources,
                          const std::filesystem::path& folder, const std::string& named_at);

// Downloads a data set if need be, and returns its file.
using TextFetcher = std::function<std::filesystem::path(const std::string& name)>;

// Normalizes each part and joins them, with a line feed after any but the last that lacks one.
// Refuses an empty part, and parts that together exceed the limit of a text.
std::string LoadText(const PendingSource& source, const TextFetcher& fetch);

}  // namespace kvlab
