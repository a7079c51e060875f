#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// These return their hashes as lower-case hexadecimal.
namespace kvlab {

std::string Sha256(std::string_view bytes);
std::string Sha256OfFile(const std::filesystem::path& file);

// Returns the hash that `git hash-object` would give the file.
std::string GitBlobSha1OfFile(const std::filesystem::path& file);

}  // namespace kvlab
