#pragma once

#include <cstdint>
#include <optional>

#include "client/output/table.h"

namespace kvlab {

inline Cell Maybe(std::optional<double> value) { return value ? Cell(*value) : Cell(); }

inline Cell Flag(bool value) { return int64_t{value ? 1 : 0}; }

}  // namespace kvlab
