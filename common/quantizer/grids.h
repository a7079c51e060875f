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
// This has no row either, because it codes a whole vector at once (engine/quant/trellis.h).
inline constexpr std::string_view kTrellisGrid = "trellis";
inline constexpr std::string_view kDictionaryGrid = "dictionary";

// Says whether a grid rounds to a table of 2^bits levels, and where that table comes from. kNormal
// means the Lloyd-Max levels of a standard normal, and kFitted means levels fitted on text.
enum class Levels { kNone, kNormal, kFitted };

// Says what a grid stores in fp16 for each group: the step between levels (kStep), a scale and a
// zero point that span the group's range (kRange), the group's norm (kNorm), or nothing (kNotFp16).
// What is stored must fit in fp16, which limits the numbers that can be coded.
enum class GroupScale { kStep, kRange, kNorm, kNotFp16 };

struct GridInfo {
  std::string_view name;
  int side_bits;  // The bits that a group stores beside its codes, such as for a scale.
  GroupScale scale = GroupScale::kStep;
  // A format such as q4_0 fixes the code width and the group size. If they are 0, the user chooses.
  int bits = 0;
  int group = 0;
  Levels levels = Levels::kNone;
};

std::span<const GridInfo> Grids();
// Returns the names in Grids(), plus kNoGrid and kTrellisGrid.
std::vector<std::string> GridNames();

int GridIndex(std::string_view name);

// Returns the grid with that name, or an empty GridInfo if there is none.
GridInfo GridNamed(std::string_view name);
inline Levels LevelsOf(std::string_view name) { return GridNamed(name).levels; }

}  // namespace kvlab
