#pragma once

#include <cstdint>
#include <optional>

#include "client/output/table.h"

namespace kvlab {

template <typename T>
Cell Maybe(const std::optional<T>& value) {
  return value ? Cell(*value) : Cell();
}

inline Cell Flag(bool value) { return int64_t{value ? 1 : 0}; }

}  // namespace kvlab
