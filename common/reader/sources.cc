#include "common/reader/sources.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/spelling.h"
#include "common/fetch/wikitext.h"
#include "common/reader/built_in.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

// OWNER/NAME
bool CanBeHubId(const std::string& source) {
  return std::ranges::count(source, '/') == 1 && !source.starts_with('.') &&
         !source.starts_with('/') && !source.ends_with('/') &&
         LowerAscii(source).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-/") ==
             std::string::npos;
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
  return !fs::exists(path, ignored) && CanBeHubId(source) ? source : path.string();
}

bool IsNamedText(const std::string& source) {
  return IsWikiText(source) || LowerAscii(source).starts_with(kBuiltInTextPrefix);
}

std::string LocateText(const std::string& source, const fs::path& folder) {
  const std::string lower = LowerAscii(source);
  return IsNamedText(lower) ? lower : LocatePath(source, folder).string();
}

}  // namespace kvlab
