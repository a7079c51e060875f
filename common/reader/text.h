#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/text_limit.h"

namespace kvlab {

// Removes any byte-order mark, makes line ends LF and refuses invalid UTF-8. `label` is for errors.
std::string NormalizeText(std::string_view bytes, std::string_view label);

// Reads and normalizes a file. Refuses one of more than `most_mib` MiB without reading the rest.
std::string ReadText(const std::filesystem::path& file, int64_t most_mib);

}  // namespace kvlab
