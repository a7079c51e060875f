#include "engine/pass/pass_shape.h"

#include <fmt/core.h>

namespace kvlab {

std::string TilePlan::Describe() const {
  return fmt::format("{} tokens x {} ids{}", tokens, vocab, spill ? ", spilled" : "");
}

std::vector<TokenRange> Tiles(const TokenRange& range, int64_t size) {
  std::vector<TokenRange> tiles;
  for (int64_t begin = range.begin; begin < range.end; begin += size) {
    tiles.push_back({begin, std::min(begin + size, range.end)});
  }
  return tiles;
}

AttentionShape PassShape::At(int layer) const {
  const AttentionSpec& spec = config.attention(layer);
  return {type(),        length,     scored,        tiles.tokens,
          config.hidden, spec.heads, spec.kv_heads, spec.head_dim};
}

}  // namespace kvlab
