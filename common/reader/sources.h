#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// These find and read a model's or a text's `source`. Relative paths start from `folder`.
namespace kvlab {

// Returns an absolute path, with a leading ~ and symbolic links resolved.
std::filesystem::path LocatePath(const std::string& source, const std::filesystem::path& folder);

// Returns `source` if it looks like a Hugging Face id and no such path exists. Otherwise it returns
// the absolute path.
std::string LocateModel(const std::string& source, const std::filesystem::path& folder);

// A text that has not been read yet. It joins one or more files or built-in texts, in order.
struct PendingSource {
  // Absolute paths, or names such as "wikitext-2:test". Empty if the coordinator has the text.
  std::vector<std::string> locations;
  std::string named_at;  // Where the text was named ("FILE:LINE" or a flag), for errors.
  std::string name;      // For display, such as "a.txt" or "a.txt + wikitext-2:test".
};

// Resolves the paths or names of texts without reading them. An empty or unknown name is refused.
PendingSource LocateTexts(const std::vector<std::string>& sources,
                          const std::filesystem::path& folder, const std::string& named_at);

// Downloads a data set if need be, and returns its file.
using TextFetcher = std::function<std::filesystem::path(const std::string& name)>;

// Reads the source's files, removes byte-order marks, converts line ends to LF, and joins the files
// so that each starts on a new line. Refuses invalid UTF-8, an empty file, and a total size over
// kMostTextMib.
std::string LoadText(const PendingSource& source, const TextFetcher& fetch);

}  // namespace kvlab
