#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kvlab {

// A download calls this often, with byte counts. `total` is 0 if unknown. It may throw to stop the
// download. If the server has asked for a pause, `file` ends with a note that says so.
using DownloadProgress = std::function<void(std::string_view file, int64_t done, int64_t total)>;

}  // namespace kvlab
