#pragma once

#include "common/quantizer/bits.h"
#include "common/quantizer/grids.h"

namespace kvlab {

// How the groups of a vector are coded. Its pointers are to the memory of the backend that codes.
struct Coding {
  int grid = 0;  // GridIndex()
  int outliers = 0;
  const GroupExtent* groups = nullptr;  // [group_count]
  int group_count = 0;
  const float* dictionary = nullptr;  // [dictionary_size]
  int dictionary_size = 0;
};

// Consecutive tiles of a head's vectors, for BalancedTile.
struct Balancing {
  float* x = nullptr;  // [tiles, tokens, dim]
  int64_t tiles = 0;
  int tokens = 0;
  int dim = 0;
  bool by_channel = false;  // Whether a tile's columns are coded, or its rows.
  float* room = nullptr;    // [tiles, kRoomPerLine * (tokens + dim)]

  static constexpr int kRoomPerLine = 3;
};

}  // namespace kvlab
