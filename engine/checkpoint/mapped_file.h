#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

namespace kvlab {

// Maps the first `size` bytes of a file, read-only. A read can fail later, as when another program
// cuts the file short. Instead of a SIGBUS, the bytes become zeros and FailedMappedReads() grows.
std::shared_ptr<const char> MapFile(const std::filesystem::path& file, int64_t size);
int64_t FailedMappedReads();

// Lets a part of a mapped file leave this process's memory. It can still be read.
void ReleaseMapped(std::string_view bytes);

}  // namespace kvlab
