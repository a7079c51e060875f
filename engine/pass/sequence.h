#pragma once

#include <vector>

#include "engine/cache/attention_shape.h"

namespace kvlab {

// One sample as it is run under one arm. A pass runs a single sequence, or several short samples
// end to end, or one sequence followed by its branches. A branch is the same sample under an arm
// that differs only in eviction. It shares the first sequence's context, so it has its own rows in
// the residual stream only for the tokens after the context.
struct Sequence {
  int64_t length = 0;
  int64_t context = 0;
  int64_t row = 0;  // The first row of the residual stream that belongs to this sequence.
  bool evicts = false;
  bool branch = false;
  std::vector<TokenRange> scored_queries;
  int index = 0;  // The index in Workspace::sequences(), set by Workspace::BeginPass().

  // Returns the tokens that have their own residual rows: all of them, except a branch's context.
  TokenRange own() const { return {branch ? context : 0, length}; }
  TokenRange RowsOf(const TokenRange& tile) const {
    const int64_t shift = tile.begin < own().begin ? 0 : row - own().begin;
    return {tile.begin + shift, tile.end + shift};
  }
  // Splits `tokens` into ranges (tiles) of up to `size`. If the sequence evicts, a new tile starts
  // where the context ends, because the queries from there on must not see the evicted tokens.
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
