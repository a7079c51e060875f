#pragma once

#include <algorithm>
#include <functional>
#include <string_view>
#include <vector>

#include "engine/backend/arena.h"
#include "engine/backend/owned_matrix.h"

namespace kvlab {

struct DeviceContext {
  Backend& backend;
  // Call this during long work. It throws on cancellation.
  std::function<void()> keep_alive;
};

// The sizes of one layer's cache and of the queries that read it.
struct AttentionShape {
  int width(Side side) const { return widths[static_cast<size_t>(side)]; }
  // How many tokens to process at once in an operation on a single head. One head of only `tile`
  // tokens would be too little work to keep a GPU busy.
  int64_t head_tile() const { return 8 * tile; }
  // The positions whose queries predict the scored tokens, if the cache holds the whole span.
  TokenRange scored_queries() const { return {length - scored - 1, length - 1}; }

  // Allocates a cache's keys or its values, [length, kv_heads, dim], with each head contiguous.
  Heads TakePart(Arena& arena, int dim) const {
    return AsStackedHeads(arena.TakeMatrix(type, kv_heads * length, dim), kv_heads);
  }
  Matrix TakeHeadRows(Arena& arena, int64_t count) const {
    return arena.TakeMatrix(type, tile, count * head_dim);
  }

  Type type = Type::kF32;
  int64_t length = 0;  // How many tokens the cache has room for.
  int64_t scored = 0;  // How many tokens follow the context.
  int64_t tile = 0;    // The most tokens that one device operation processes.
  int hidden = 0;
  int heads = 0;
  int head_dim = 0;  // The size of one query vector.
  int kv_heads = 0;
  std::vector<int> widths;  // The sizes of a key vector and a value vector, indexed by Side.
  int64_t window = 0;       // The model's sliding window, or 0 if the layer has none.
  int layer = 0;
  // If set, a token's key followed by its value makes one vector of size `head_dim`, which
  // attention uses as both its key and its value.
  bool latent = false;
};

// Divides `range` into consecutive ranges ("tiles") of `size` tokens. The last may be shorter.
inline std::vector<TokenRange> Tiles(const TokenRange& range, int64_t size) {
  std::vector<TokenRange> tiles;
  for (int64_t begin = range.begin; begin < range.end; begin += size)
    tiles.push_back({begin, std::min(begin + size, range.end)});
  return tiles;
}

inline Matrix HeadRows(const Heads& part, int head, const TokenRange& tile) {
  return part.Head(head).Rows(tile.begin, tile.size());
}

// Views the vectors of `part`, which must come from TakePart(), as the rows of one matrix. If
// `part` has only some of the allocated tokens, the matrix includes the others that lie between its
// heads.
inline Matrix AllRows(const Heads& part) {
  return {part.data, part.type, (part.heads - 1) * part.head_stride / part.dim + part.tokens,
          part.dim, part.dim};
}

// Copies `from` into the first rows of `to`, whose type may differ, and returns those rows.
inline Matrix ConvertInto(Backend& backend, const Matrix& from, const Matrix& to) {
  const Matrix rows = to.Rows(0, from.rows);
  backend.Convert(AsHeads(from), 1, AsHeads(rows));
  return rows;
}

// Returns a function that copies `part` (keys or values) to a host array, [kv_heads, tokens, dim].
inline auto PartReader(Backend& backend, const Heads& part) {
  return [&backend, part](std::span<float> x) {
    for (int head = 0; head < part.heads; ++head)
      DownloadFloats(backend, part.Head(head), x.subspan(head * part.tokens * part.dim));
  };
}

[[noreturn]] inline void FailNonFinite(std::string_view where) {
  Refuse("NaN or infinity in {}", where);
}

}  // namespace kvlab
