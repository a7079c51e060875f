#pragma once

#include "common/quantizer/bits.h"
#include "common/quantizer/grids.h"

namespace kvlab {

// How a vector is quantized, in groups of values that share a scale. The pointers refer to the
// backend's device memory.
struct Coding {
  int grid = 0;  // Which grid to use, as GridIndex() numbers them.
  int outliers = 0;
  const GroupExtent* groups = nullptr;  // [group_count]
  int group_count = 0;
  const float* dictionary = nullptr;  // [dictionary_size]
  int dictionary_size = 0;
};

// The arguments of Backend::CodeBalanced(), which evens out the variances of a tile's rows and
// columns and then quantizes it. A tile is one head's vectors for `tokens` consecutive tokens.
struct Balancing {
  float* x = nullptr;  // [tiles, tokens, dim]
  int64_t tiles = 0;
  int tokens = 0;
  int dim = 0;
  bool by_channel = false;  // If set, each channel is quantized across the tile's tokens.
  float* room = nullptr;    // Scratch: [tiles, kRoomPerLine * (tokens + dim)]

  static constexpr int kRoomPerLine = 3;
};

}  // namespace kvlab
