#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kvlab {

// Called often during a download. `total` is 0 while unknown. It may throw to end the download.
// While the server has asked for a pause, `file` goes on to say so.
using DownloadProgress = std::function<void(std::string_view file, int64_t done, int64_t total)>;

}  // namespace kvlab
