#include "engine/model/memory_plan.h"

#include <cmath>

#include "engine/model/layer.h"
#include "engine/model/output_head.h"

namespace kvlab {
namespace {

// On a GPU, running fewer tokens than this at a time slows the matrix products so much that it is
// faster to save memory by moving ("spilling") the residual stream to the host.
constexpr int64_t kSmallestUnspilledTile = 512;
constexpr int64_t kSmallestTile = 32;

void Grow(int64_t& size, int64_t needed) { size = std::max(size, needed); }

int64_t RowBytes(const PassShape& shape) { return shape.config.hidden * SizeOf(shape.type()); }

// Returns the bytes of the residual stream. If any layers come before the first one with a KV
// cache, this includes a saved copy of their output.
int64_t StreamBytes(const PassShape& shape) {
  return (shape.rows() + (HasSharedPrefix(shape.config) ? shape.tokens() : 0)) * RowBytes(shape);
}

// Adds to `shared` the memory of a cache that later layers read. Such a cache is kept until the
// pass ends, and there is one for each sequence.
void AddShared(const AttentionLayer& layer, const PassShape& shape, ArenaSizes& shared) {
  for (const Sequence& sequence :
       shape.sequences.empty() ? std::vector{shape.longest()} : shape.sequences) {
    const ArenaSizes own = layer.SizesFor(shape, sequence);
    shared.layer += own.layer;
    shared.job += own.job;
  }
}

}  // namespace

ArenaSizes SizeArenas(const PassShape& shape) {
  const ModelConfig& config = shape.config;
  ArenaSizes sizes{
      .weights =
          AlignUp(std::max<int64_t>(shape.tiles.vocab * SizeOf(shape.type()), 4) * config.hidden),
      .staging =
          StagedBytes(shape, std::max(shape.tiles.vocab, shape.tiles.tokens) * config.hidden),
      .step = BytesOf<HeadScratch>(shape)};
  ArenaSizes shared;
  for (int index = 0; index < config.layer_count(); ++index) {
    const Layer layer(config, index, shape.type());
    Grow(sizes.weights, layer.weights.bytes());
    Grow(sizes.staging, layer.weights.StagingBytes(shape));
    for (const auto& block : layer.blocks) {
      const ArenaSizes own = block->Sizes(shape);
      Grow(sizes.staging, own.staging);
      Grow(sizes.layer, shared.layer + own.layer);
      Grow(sizes.step, own.step);
      Grow(sizes.job, shared.job + own.job);
      if (block.get() == layer.attention && config.attention(index).shares_kv)
        AddShared(*layer.attention, shape, shared);
    }
  }
  return sizes;
}

int64_t DeviceBytes(const PassShape& shape) {
  const ArenaSizes sizes = SizeArenas(shape);
  const int64_t rows =
      2 * shape.scored_tokens() * RowBytes(shape) + (shape.tiles.spill ? 0 : StreamBytes(shape));
  return sizes.weights + sizes.staging + sizes.layer + sizes.step + sizes.job +
         BytesOf<PassBuffers>(shape) + rows + shape.backend.scratch_bytes;
}

int64_t PinnedHostBytes(const PassShape& shape) {
  return shape.backend.discrete && shape.tiles.spill ? StreamBytes(shape) : 0;
}

int64_t BytesWithWeights(const PassShape& shape, int64_t weight_bytes) {
  const bool may_save = !HasSharedPrefix(shape.config) && !shape.tiles.spill;
  return DeviceBytes(shape) + weight_bytes + (may_save ? 2 * shape.tokens() * RowBytes(shape) : 0);
}

TilePlan LargestTiles(const ModelConfig& config, const BackendTraits& backend) {
  // On a GPU, the number of kernel launches is roughly proportional to layers * tiles, so a deep
  // model gets fewer, larger tiles. Experts about double a layer's launches. Models that normalize
  // their blocks' outputs have many other norms too, which add about half as many again.
  constexpr double kUsualLayers = 32;
  double layers = 0;
  for (const LayerSpec& layer : config.layers)
    layers += 1 + (layer.experts ? 1 : 0) + (config.output_norms ? 0.5 : 0);
  const auto factor = backend.discrete ? static_cast<int64_t>(std::ceil(layers / kUsualLayers)) : 1;
  return {factor * backend.token_tile, backend.vocab_tile};
}

std::vector<TilePlan> PlansWithin(PassShape shape, const TilePlan& largest, int64_t budget) {
  std::vector<TilePlan> plans;
  const auto add_halvings = [&](bool spill, int64_t smallest) {
    const auto halve = [&](int64_t size) { return std::min(size, std::max(size / 2, smallest)); };
    TilePlan next{std::min(largest.tokens, shape.tokens()),
                  std::min(largest.vocab, shape.config.vocab), spill};
    do {
      shape.tiles = next;
      if (DeviceBytes(shape) <= budget) plans.push_back(next);
      next = {halve(next.tokens), halve(next.vocab), spill};
    } while (next != shape.tiles);
  };
  if (shape.backend.discrete && !largest.spill) add_halvings(false, kSmallestUnspilledTile);
  add_halvings(shape.backend.discrete || largest.spill, kSmallestTile);
  if (plans.empty()) {
    Fail(ErrorKind::kOutOfMemory,
         "a span of {} tokens needs {} bytes of device memory; {} are free", shape.length,
         DeviceBytes(shape), budget);
  }
  return plans;
}

}  // namespace kvlab
