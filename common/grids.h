#pragma once

#include <span>
#include <string_view>

namespace kvlab {

// Stands where a grid's name would, for values stored as they are. It has no row.
inline constexpr std::string_view kNoGrid = "none";
// The same for a quantizer that is a Python script.
inline constexpr std::string_view kScriptGrid = "script";
inline constexpr std::string_view kDictionaryGrid = "dictionary";
inline constexpr std::string_view kLloydMaxGrid = "lloyd_max";
inline constexpr std::string_view kKmeansGrid = "kmeans";

struct GridInfo {
  std::string_view name;
  int side_bits;
  // A published format fixes these. 0: they are settings.
  int bits = 0;
  int group = 0;
};

std::span<const GridInfo> Grids();

// The row of Grids() with that name. Refuses an unknown one.
int GridIndex(std::string_view name);

}  // namespace kvlab
