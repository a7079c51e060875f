#pragma once

#include <algorithm>

#include "engine/backend/arena.h"

// The memory that a packed cache needs besides its tokens and fitted tables. These sizes can be
// computed without a device.
namespace kvlab {

// The tokens in a page. The precise copies of recent tokens are few, so their pages are smaller.
inline constexpr int64_t kPageTokens = 256;
inline constexpr int64_t kHighPageTokens = 32;

// The largest LayerFormat::alignment that a packed cache accepts. It limits the size of a block of
// tokens that must be quantized together, or must leave the window of recent tokens together.
inline constexpr int64_t kLargestPackedBlock = 1024;

// A CUDA backend's own scratch, when it serves a packed cache.
inline constexpr int64_t kPackedDeviceScratch = 32 << 20;

// A packed cache's working memory, which all layers share. `query_width` is the size of one token's
// queries over all heads, and `cache_width` that of its keys. Those two and `heads`, the number of
// query heads, must be the largest of any layer.
struct PackedScratch {
  PackedScratch(Arena& arena, bool gpu, int64_t heads, int64_t query_width, int64_t cache_width)
      : piece(gpu ? 2048 : 512),
        stretch(gpu ? 8192 : kLargestPackedBlock),
        queries(arena.Take<float>(piece * query_width)),
        part(arena.Take<float>(piece * query_width)),
        out(arena.Take<float>(piece * query_width)),
        part_log_sum(arena.Take<float>(piece * heads)),
        log_sum(arena.Take<float>(piece * heads)),
        no_sinks(arena.Take<float>(heads)),
        keys(arena.Take<float>(stretch * cache_width)),
        values(arena.Take<float>(stretch * cache_width)) {}

  int64_t piece;    // The most tokens whose queries attend at once.
  int64_t stretch;  // The most tokens that are decoded at once.
  float* queries;
  float* part;  // The attention over one stretch, which is then merged into `out`.
  float* out;
  float* part_log_sum;
  float* log_sum;
  float* no_sinks;  // -infinity for each head.
  float* keys;
  float* values;
};

}  // namespace kvlab
