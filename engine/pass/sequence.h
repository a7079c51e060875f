#pragma once

#include <vector>

#include "engine/backend/attention.h"

namespace kvlab {

// One sample in a pass, under one arm. A pass has one, or several samples one after the other, or
// one and then its branches.
struct Sequence {
  int64_t length = 0;
  int64_t context = 0;
  int64_t row = 0;      // Of its first own token, in the residual stream.
  bool evicts = false;  // No tile then crosses the context's end.
  // It is the first sequence under another eviction, so its context has that one's rows.
  bool branch = false;
  std::vector<TokenRange> scored_queries;

  TokenRange own() const { return {branch ? context : 0, length}; }
  TokenRange RowsOf(const TokenRange& tile) const {
    const int64_t shift = tile.begin < own().begin ? 0 : row - own().begin;
    return {tile.begin + shift, tile.end + shift};
  }
  int64_t scored() const {
    int64_t count = 0;
    for (const TokenRange& queries : scored_queries) count += queries.size();
    return count;
  }
};

}  // namespace kvlab
