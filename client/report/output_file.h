#pragma once

#include <filesystem>
#include <string_view>

#include "client/report/contents.h"

// Checks and writes the output files of `kvctl report` and `kvctl search`.
namespace kvlab {

// Returns the format that the file's extension names, ignoring case. Refuses other extensions.
ReportFormat FormatOfFile(const std::filesystem::path& file);

// Refuses a folder, a device or a pipe, and a file in a folder that does not exist.
void CheckOutput(const std::filesystem::path& file);

// Replaces the file in one step, or the one that it links to, keeping its permissions.
void ReplaceOutput(const std::filesystem::path& file, std::string_view contents);

}  // namespace kvlab
