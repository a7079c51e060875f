#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "common/fetch/http.h"

namespace kvlab {

// A file inside a zip archive, whose contents are known beforehand.
struct PinnedFile {
  std::string_view path;  // In the archive, and under the folder that it is unpacked into.
  int64_t size = 0;
  std::string_view sha256;

  bool IsIn(const std::filesystem::path& folder) const;
};

// Downloads a small archive and unpacks `files` into `folder`, unless they are all there. Nothing
// else is kept. Fails with kUnavailable, also if one is missing or has another hash.
void FetchPinnedZip(const HttpRequest& request, std::span<const PinnedFile> files,
                    const std::filesystem::path& folder);

}  // namespace kvlab
