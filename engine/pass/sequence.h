#pragma once

#include <vector>

#include "engine/cache/attention_shape.h"

namespace kvlab {

// One sample under one arm. A pass runs a single sequence, or a pack of several samples, or a
// sequence followed by its branches. A branch is the first sequence under another eviction: it
// shares that one's context, and has rows of its own only for the tokens that follow.
struct Sequence {
  int64_t length = 0;
  int64_t context = 0;
  int64_t row = 0;  // The row of own()'s first token in the residual stream.
  bool evicts = false;
  bool branch = false;
  std::vector<TokenRange> scored_queries;
  int index = 0;  // Its place among the pass's sequences, which Workspace::BeginPass() sets.

  // The tokens that have rows of their own.
  TokenRange own() const { return {branch ? context : 0, length}; }
  TokenRange RowsOf(const TokenRange& tile) const {
    const int64_t shift = tile.begin < own().begin ? 0 : row - own().begin;
    return {tile.begin + shift, tile.end + shift};
  }
  // Like Tiles(), but no tile has queries from both before and after an eviction.
  std::vector<TokenRange> Cut(const TokenRange& tokens, int64_t size) const {
    const int64_t edge = evicts ? context : 0;
    std::vector<TokenRange> tiles = Tiles(tokens.Within({0, edge}), size);
    for (const TokenRange& tile : Tiles(tokens.Within({edge, tokens.end}), size))
      tiles.push_back(tile);
    return tiles;
  }
  int64_t scored() const {
    int64_t count = 0;
    for (const TokenRange& queries : scored_queries) count += queries.size();
    return count;
  }
};

}  // namespace kvlab
