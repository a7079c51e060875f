#include "engine/pass/pass_shape.h"

#include <fmt/core.h>

#include <numeric>

namespace kvlab {

std::string TilePlan::Describe() const {
  return fmt::format("{} tokens x {} ids{}", tokens, vocab, spill ? ", spilled" : "");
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

std::vector<Stretch> PassShape::Stretches(int layer, const Sequence& sequence) const {
  const AttentionSpec* spec = config.layers[layer].attention();
  const bool slides = spec != nullptr && spec->window > 0 && !spec->kv_source && !spec->shares_kv;
  const int64_t step = slides && coded_together ? std::lcm(coded_together(layer), tiles.tokens) : 0;
  const TokenRange all{0, sequence.length};
  if (step == 0) return {{all, all}};
  // The span is split into stretches that each fill the cache anew. A stretch's first queries
  // attend to the sliding window before it, so its cache starts `lead` tokens early, and those
  // tokens are cached twice.
  const int64_t lead = (spec->window + step - 1) / step * step;
  std::vector<Stretch> stretches;
  for (const TokenRange& queries : Tiles(all, 4 * lead)) {
    stretches.push_back({{std::max<int64_t>(queries.begin - lead, 0), queries.end}, queries});
  }
  // A branch (see Sequence) has no queries in the context and quantizes nothing, so it needs to
  // cache only the end of the context, which its first query's window reaches.
  if (sequence.branch && stretches.size() > 1) {
    const int64_t first = Reach(spec->window, sequence.context).begin / tiles.tokens * tiles.tokens;
    for (Stretch& stretch : stretches) stretch.held.begin = std::max(stretch.held.begin, first);
  }
  std::ranges::reverse(stretches);
  return stretches;
}

AttentionShape PassShape::At(int layer, const Sequence& sequence) const {
  const AttentionSpec& spec = config.attention(layer);
  const CacheShape cache = CacheOf(config, layer);
  int64_t held = 0;
  for (const Stretch& stretch : Stretches(layer, sequence))
    held = std::max(held, stretch.held.size());
  return {type(),        held,          sequence.length - sequence.context,
          tiles.tokens,  config.hidden, spec.heads,
          spec.head_dim, cache.heads,   {cache.key_dim, cache.value_dim},
          cache.window,  layer,         cache.latent};
}

}  // namespace kvlab
