#include "common/reader/text_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "common/fetch/wikitext.h"
#include "common/reader/built_in.h"
#include "common/reader/sources.h"
#include "common/reader/text.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

void RequireWithinLimit(uintmax_t total, const fs::path& last, bool alone) {
  if (total <= static_cast<uintmax_t>(kMostTextMib << 20)) return;
  Refuse("{} {} larger than the limit of {} MiB", last.string(),
         alone ? "is" : "and the files before it are", kMostTextMib);
}

// The empty string, unless `location` names one that kvlab carries.
std::string_view BuiltInText(const std::string& location) {
  for (const auto& [name, text] : BuiltInTexts()) {
    if (location == std::string(kBuiltInTextPrefix).append(name)) return text;
  }
  return "";
}

// Each is a file, or the name of a built-in text.
std::string ReadInOrder(const std::vector<fs::path>& files) {
  uintmax_t total = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    std::error_code unknown;  // A pipe's size shows only when it is read.
    const uintmax_t size = fs::file_size(files[i], unknown);
    if (!unknown) total += size;
    RequireWithinLimit(total, files[i], i == 0);
  }
  std::string text;
  for (const fs::path& file : files) {
    const std::string_view built_in = BuiltInText(file);
    const std::string part =
        built_in.empty() ? ReadText(file, kMostTextMib) : std::string(built_in);
    if (part.empty()) Refuse("{} is empty", file.string());
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    RequireWithinLimit(text.size() + part.size(), file, text.empty());
    text += part;
  }
  return text;
}

}  // namespace

PendingSource LocateTexts(const std::vector<std::string>& sources, const fs::path& folder,
                          const std::string& named_at) {
  if (sources.empty()) Refuse("{}: source is an empty list; allowed: one text or more", named_at);
  std::vector<std::string> known(kWikiTextNames.begin(), kWikiTextNames.end());
  for (const BuiltIn& text : BuiltInTexts())
    known.emplace_back(kBuiltInTextPrefix).append(text.name);
  PendingSource pending{.named_at = named_at};
  for (const std::string& source : sources) {
    if (source.empty()) Refuse("{}: source is empty", named_at);
    const std::string& location = pending.locations.emplace_back(LocateText(source, folder));
    if (IsNamedText(location) && std::ranges::count(known, location) == 0) {
      Refuse("{}: source is {}; {}", named_at, Quoted(source), Alternatives(source, known));
    }
  }
  return pending;
}

std::string TextName(const std::vector<std::string>& sources) {
  std::vector<std::string> names = sources;
  for (std::string& name : names) {
    if (IsNamedText(name)) name = LowerAscii(name);
  }
  return fmt::format("{}", fmt::join(names, " + "));
}

std::string LoadText(const PendingSource& source, const TextFetcher& fetch) {
  try {
    std::vector<fs::path> files;
    files.reserve(source.locations.size());
    for (const std::string& location : source.locations) {
      files.push_back(IsWikiText(location) ? fetch(location) : fs::path(location));
    }
    return ReadInOrder(files);
  } catch (const Error& error) {
    Fail(error.kind(), "{}: {}", source.named_at, error.what());
  }
}

}  // namespace kvlab
