#include "common/reader/sources.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/spelling.h"
#include "common/fetch/wikitext.h"
#include "common/reader/built_in.h"
#include "common/reader/text.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "kvlab:";  // Starts the name of a built-in text.

// An id is OWNER/NAME, or OWNER/NAME:QUANT for a GGUF file.
bool CanBeHubId(std::string source) {
  if (source.ends_with(".gguf")) return false;
  if (const size_t colon = source.find(':', source.find('/')); colon != std::string::npos)
    source[colon] = '-';
  return std::ranges::count(source, '/') == 1 && !source.starts_with('.') &&
         !source.starts_with('/') && !source.ends_with('/') &&
         LowerAscii(source).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-/") ==
             std::string::npos;
}

// Whether `source` names a text that kvlab has built in or downloads, rather than a file.
bool IsNamedText(const std::string& source) {
  return IsWikiText(source) || LowerAscii(source).starts_with(kPrefix);
}

std::string NameInFiles(const BuiltIn& text) { return std::string(kPrefix).append(text.name); }

void RequireWithinLimit(uintmax_t total, const fs::path& last, bool alone) {
  if (total <= static_cast<uintmax_t>(kMostTextMib << 20)) return;
  Refuse("{} {} larger than the limit of {} MiB", last.string(),
         alone ? "is" : "and the files before it are", kMostTextMib);
}

std::string ReadInOrder(const std::vector<std::string>& locations, const TextFetcher& fetch) {
  std::vector<fs::path> files;
  uintmax_t total = 0;
  for (const std::string& location : locations) {
    files.push_back(IsWikiText(location) ? fetch(location) : fs::path(location));
    std::error_code unknown;  // A pipe has no size yet. The limit is checked again after reading.
    const uintmax_t size = fs::file_size(files.back(), unknown);
    if (!unknown) total += size;
    RequireWithinLimit(total, files.back(), files.size() == 1);
  }
  std::string text;
  for (const fs::path& file : files) {
    const auto built_in = std::ranges::find(BuiltInTexts(), file.string(), NameInFiles);
    const std::string part = built_in == BuiltInTexts().end() ? ReadText(file, kMostTextMib)
                                                              : std::string(built_in->text);
    if (part.empty()) Refuse("{} is empty", file.string());
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    RequireWithinLimit(text.size() + part.size(), file, text.empty());
    text += part;
  }
  return text;
}

}  // namespace

fs::path LocatePath(const std::string& source, const fs::path& folder) {
  const std::optional<std::string> home = Environment("HOME");
  const fs::path path = fs::absolute(
      home && source.starts_with("~/") ? fs::path(*home + source.substr(1)) : folder / source);
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  return missing ? path.lexically_normal() : real;
}

std::string LocateModel(const std::string& source, const fs::path& folder) {
  if (source.empty()) return source;
  const fs::path path = LocatePath(source, folder);
  std::error_code ignored;
  // Do not resolve a symbolic link to a GGUF file, such as those in the Hub's cache. The other
  // files of a split model are found from the link's name.
  if (const fs::path given = source; given.extension() == ".gguf" && fs::exists(path, ignored))
    return LocatePath(given.parent_path() / ".", folder) / given.filename();
  return !fs::exists(path, ignored) && CanBeHubId(source) ? source : path.string();
}

PendingSource LocateTexts(const std::vector<std::string>& sources, const fs::path& folder,
                          const std::string& named_at) {
  if (sources.empty()) Refuse("{}: source is an empty list; allowed: one text or more", named_at);
  std::vector<std::string> known(kWikiTextNames.begin(), kWikiTextNames.end());
  std::ranges::transform(BuiltInTexts(), std::back_inserter(known), NameInFiles);
  PendingSource pending{.named_at = named_at};
  for (const std::string& source : sources) {
    if (source.empty()) Refuse("{}: source is empty", named_at);
    const bool named = IsNamedText(source);
    const std::string name = named ? LowerAscii(source) : source;
    if (named && std::ranges::count(known, name) == 0) {
      Refuse("{}: source is {}; {}", named_at, Quoted(source), Alternatives(source, known));
    }
    pending.locations.push_back(named ? name : LocatePath(source, folder).string());
    pending.name += pending.name.empty() ? name : " + " + name;
  }
  return pending;
}

std::string LoadText(const PendingSource& source, const TextFetcher& fetch) {
  try {
    return ReadInOrder(source.locations, fetch);
  } catch (const Error& error) {
    Fail(error.kind(), "{}: {}", source.named_at, error.what());
  }
}

}  // namespace kvlab
