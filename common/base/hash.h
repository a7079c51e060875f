#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Each digest is returned as lower-case hex.
namespace kvlab {

std::string Sha256(std::string_view bytes);
std::string Sha256OfFile(const std::filesystem::path& file);

// The id that git gives the file's contents.
std::string GitBlobSha1OfFile(const std::filesystem::path& file);

}  // namespace kvlab
