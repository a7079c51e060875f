#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "common/fetch/http.h"

namespace kvlab {

// A file inside a zip archive, whose size and hash are known in advance.
struct PinnedFile {
  std::string_view path;  // The file's path in the archive, and also in the unpacked folder.
  int64_t size = 0;
  std::string_view sha256;

  bool IsIn(const std::filesystem::path& folder) const;
};

// Downloads a small zip archive and unpacks only `files` into `folder`, unless they are all there
// already. Throws kUnavailable if the download fails, or if a file is missing or has a wrong hash.
void FetchPinnedZip(const HttpRequest& request, std::span<const PinnedFile> files,
                    const std::filesystem::path& folder);

}  // namespace kvlab
