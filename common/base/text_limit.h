#pragma once

#include <cstdint>

namespace kvlab {

// The largest text, in MiB, that may be scored or used for calibration.
inline constexpr int64_t kMostTextMib = 64;

}  // namespace kvlab
