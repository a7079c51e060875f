#pragma once

#include <cstdint>

namespace kvlab {

// The limit of a text that is scored or calibrated on.
inline constexpr int64_t kMostTextMib = 64;

}  // namespace kvlab
