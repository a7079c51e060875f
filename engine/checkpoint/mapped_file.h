#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

namespace kvlab {

// The first `size` bytes of a file, read-only. If a read of them fails, as when another program has
// cut the file short, they all become zeros and FailedMappedReads() grows: there is no SIGBUS.
std::shared_ptr<const char> MapFile(const std::filesystem::path& file, int64_t size);

int64_t FailedMappedReads();

}  // namespace kvlab
