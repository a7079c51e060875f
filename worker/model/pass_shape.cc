#include "worker/model/pass_shape.h"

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

std::vector<int> CacheLayers(const ModelConfig& config) {
  std::vector<int> layers;
  for (int layer = 0; layer < std::ssize(config.layers); ++layer) {
    if (config.layers[layer] == Mixer::kAttention) layers.push_back(layer);
  }
  return layers;
}

}  // namespace kvlab
