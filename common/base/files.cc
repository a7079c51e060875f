#include "common/base/files.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>

#include "common/base/error.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

fs::path XdgFolder(const char* variable, const char* under_home) {
  if (const auto folder = Environment(variable)) return fs::absolute(*folder);
  if (const auto home = Environment("HOME")) return fs::absolute(*home) / under_home;
  Refuse("neither HOME nor {} is set", variable);
}

}  // namespace

std::string ReadFile(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  if (fs::is_directory(file)) Refuse("cannot read {}: it is a folder", file.string());
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::optional<std::string> Environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path UserCacheFolder() { return XdgFolder("XDG_CACHE_HOME", ".cache"); }

fs::path StateFolder() {
  if (const auto home = Environment("KVLAB_HOME")) return fs::absolute(*home);
  return XdgFolder("XDG_STATE_HOME", ".local/state") / "kvlab";
}

fs::path CacheFolder() {
  if (const auto home = Environment("KVLAB_HOME")) return fs::absolute(*home) / "cache";
  return UserCacheFolder() / "kvlab";
}

}  // namespace kvlab
