#include "engine/pass/pass_shape.h"

#include <fmt/core.h>

#include <numeric>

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

int64_t PassShape::tokens() const {
  if (sequences.empty()) return length;
  return sequences.back().branch ? sequences.front().length : rows();
}

int64_t PassShape::scored_tokens() const {
  int64_t count = sequences.empty() ? scored : 0;
  for (const Sequence& sequence : sequences) count += sequence.branch ? 0 : sequence.scored();
  return count;
}

int64_t PassShape::rows() const {
  return sequences.empty() ? length : sequences.back().row + sequences.back().own().size();
}

std::vector<Stretch> PassShape::Stretches(int layer) const {
  const AttentionSpec* spec = config.layers[layer].attention();
  const bool slides = spec != nullptr && spec->window > 0 && !spec->reads && !spec->lends;
  const int64_t step = slides && coded_together ? std::lcm(coded_together(layer), tiles.tokens) : 0;
  if (step == 0) return {{{0, length}, {0, length}}};
  // The lead is projected and coded twice.
  const int64_t lead = (spec->window + step - 1) / step * step;
  std::vector<Stretch> stretches;
  for (const TokenRange& queries : Tiles({0, length}, 4 * lead)) {
    stretches.push_back({{std::max<int64_t>(queries.begin - lead, 0), queries.end}, queries});
  }
  std::ranges::reverse(stretches);
  return stretches;
}

AttentionShape PassShape::At(int layer) const {
  const AttentionSpec& spec = config.attention(layer);
  int64_t longest = 0;
  for (const Stretch& stretch : Stretches(layer)) longest = std::max(longest, stretch.held.size());
  return {type(),        longest,    scored,        tiles.tokens,
          config.hidden, spec.heads, spec.kv_heads, spec.head_dim};
}

}  // namespace kvlab
