#pragma once

#include <filesystem>
#include <string_view>

#include "client/report/contents.h"

namespace kvlab {

// Returns the format that the file's extension names, ignoring case. Refuses other extensions.
ReportFormat FormatOfFile(const std::filesystem::path& file);

// Throws if `file` is a folder, a device or a pipe, or if its parent folder does not exist.
void CheckOutput(const std::filesystem::path& file);

// Replaces the file atomically and keeps its permissions. If `file` is a symbolic link, the link
// stays, and the file that it points to is replaced.
void ReplaceOutput(const std::filesystem::path& file, std::string_view contents);

}  // namespace kvlab
