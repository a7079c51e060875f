#pragma once

#include <span>
#include <string_view>

namespace kvlab {

// Stands where a grid's name would, for values stored as they are. It has no row.
inline constexpr std::string_view kNoGrid = "none";
// The same for a quantizer that is a Python script.
inline constexpr std::string_view kScriptGrid = "script";
inline constexpr std::string_view kDictionaryGrid = "dictionary";

// Where a grid's table of 2^bits levels comes from. kNormal is best for a group scaled by its norm.
enum class Levels { kNone, kNormal, kFitted };

// What a group stores in fp16, which limits the magnitudes that it can code.
enum class GroupScale { kStep, kRange, kNorm, kNotFp16 };

struct GridInfo {
  std::string_view name;
  int side_bits;
  GroupScale scale = GroupScale::kStep;
  // A published format fixes these. 0: they are settings.
  int bits = 0;
  int group = 0;
  Levels levels = Levels::kNone;
};

std::span<const GridInfo> Grids();

// The row of Grids() with that name. Refuses an unknown one.
int GridIndex(std::string_view name);

Levels LevelsOf(std::string_view name);  // kNone if it has no row.

}  // namespace kvlab
