#pragma once

#include <span>
#include <string_view>

namespace kvlab {

// Stands where a grid's name would, for values stored as they are. It has no row.
inline constexpr std::string_view kNoGrid = "none";
// The same for a quantizer that is a Python script.
inline constexpr std::string_view kScriptGrid = "script";
inline constexpr std::string_view kDictionaryGrid = "dictionary";

struct GridInfo {
  std::string_view name;
  int side_bits;
};

std::span<const GridInfo> Grids();

// The row of Grids() with that name. Refuses an unknown one.
int GridIndex(std::string_view name);

}  // namespace kvlab
