#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace kvlab {

// The file's bytes. Refuses one that cannot be read, with the reason.
std::string ReadFile(const std::filesystem::path& file);

// The variable's value, unless it is unset or empty.
std::optional<std::string> Environment(const char* name);

// XDG_CACHE_HOME, or its default.
std::filesystem::path UserCacheFolder();

// Where kvlab keeps its database, sockets and logs, and where it keeps what it can fetch again:
// under KVLAB_HOME, else in the XDG folders. Both are absolute; neither is created.
std::filesystem::path StateFolder();
std::filesystem::path CacheFolder();

}  // namespace kvlab
