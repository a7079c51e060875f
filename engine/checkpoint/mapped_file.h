#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

namespace kvlab {

// Maps the first `size` bytes of a file, read-only. If a later read fails, say because the file was
// truncated, there is no crash: the mapping turns to zeros and FailedMappedReads() goes up.
std::shared_ptr<const char> MapFile(const std::filesystem::path& file, int64_t size);
int64_t FailedMappedReads();

// Drops these pages of a mapped file from the process's memory. Reading them loads them again.
void ReleaseMapped(std::string_view bytes);

}  // namespace kvlab
