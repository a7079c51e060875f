#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// These two take the place of a grid's name, and have no row in Grids(). The first means that
// values are not quantized, and the second that a Python script quantizes them.
inline constexpr std::string_view kNoGrid = "none";
inline constexpr std::string_view kScriptGrid = "script";
inline constexpr std::string_view kDictionaryGrid = "dictionary";

// Where a grid's table of 2^bits levels comes from. kNormal is Lloyd-Max for N(0, 1).
enum class Levels { kNone, kNormal, kFitted };

// What a group stores in fp16, which limits the magnitudes that it can code.
enum class GroupScale { kStep, kRange, kNorm, kNotFp16 };

struct GridInfo {
  std::string_view name;
  int side_bits;  // What a group stores beside its codes, such as a scale and a zero point.
  GroupScale scale = GroupScale::kStep;
  // A published format fixes these two. Where they are 0, the experiment sets them.
  int bits = 0;
  int group = 0;
  Levels levels = Levels::kNone;
};

std::span<const GridInfo> Grids();
std::vector<std::string> GridNames();  // What the key `grid` allows, which includes kNoGrid.

// Returns the index in Grids() of the grid with that name, and refuses an unknown one.
int GridIndex(std::string_view name);

// Returns that grid's row, or a blank row if it has none.
GridInfo GridNamed(std::string_view name);
inline Levels LevelsOf(std::string_view name) { return GridNamed(name).levels; }

}  // namespace kvlab
