#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kvlab {

// Called often during a download. `total` is 0 while unknown. It may throw to end the download.
// During a pause that the server has asked for, `file` is followed by a note in parentheses.
using DownloadProgress = std::function<void(std::string_view file, int64_t done, int64_t total)>;

}  // namespace kvlab
