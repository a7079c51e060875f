// This probe measures whether tokens with similar keys are attended to together. A token's profile
// is the vector of attention weights that it gets from up to 256 evenly spaced scored queries, in
// every query head that reads its KV head. Tokens are grouped once by their keys and once at
// random. The result, `margin`, is the mean cosine between profiles in the same key group, minus
// the mean cosine in the same random group. It is averaged over the KV heads.

#include <array>
#include <numeric>

#include "engine/cache/key_grouper.h"
#include "engine/probes/probes.h"

namespace kvlab {
namespace {

constexpr int64_t kMostSamples = 256;

// Returns the mean cosine between unit vectors of the same group, given each group's vector sum and
// size. For a group of m vectors, |sum|^2 - m is the total cosine of its m * (m - 1) ordered pairs.
double MeanCosine(const std::vector<double>& sums, const std::vector<double>& members) {
  double cosines = std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0);
  double pairs = 0;
  for (const double m : members) {
    cosines -= m;
    pairs += m * (m - 1);
  }
  return cosines / pairs;
}

// Picks evenly spaced scored queries, multiplies them by the attention scale, and writes them to
// `sampled`, [heads * samples, head_dim]. `log_sums` receives the log of each one's softmax
// denominator. `out` and `tile_log_sums` are scratch.
void SampleQueries(const LayerView& layer, const Matrix& out, const Matrix& tile_log_sums,
                   const Matrix& sampled, const Matrix& log_sums) {
  const AttentionShape& shape = layer.shape();
  const int heads = shape.heads;
  int64_t sample = 0;
  const auto position = [&] {
    return shape.scored_queries().begin + sample * shape.scored / (sampled.rows / heads);
  };
  for (const TokenRange& tile : Tiles(shape.scored_queries(), shape.tile)) {
    const QueryTile queries = layer.projections.Queries(tile);
    layer.cache.Attend(queries, AsHeads(out.Rows(0, tile.size()), heads), tile_log_sums.Row(0));
    for (; position() < tile.end; ++sample) {
      const int64_t row = position() - tile.begin;
      layer.backend().Convert(queries.vectors.Tokens(row, 1), AttentionScale(shape.head_dim),
                              AsStackedHeads(sampled, heads).Tokens(sample, 1));
      layer.backend().Convert(AsHeads(tile_log_sums, heads).Tokens(row, 1), 1,
                              AsStackedHeads(log_sums, heads).Tokens(sample, 1));
    }
  }
}

struct Grouping {
  KeyGrouper grouper;
  // [groups, profile length]: the sum of the normalized attention profiles of each group's tokens.
  double* sums;
  std::vector<double> members;  // The number of tokens in each group.
};

}  // namespace

LayerProbe CoAttentionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe) {
  const int count = probe.count;
  const int64_t samples = shape.heads * std::min(kMostSamples, shape.scored);
  const int64_t width = samples / shape.kv_heads;  // How many sampled queries read each KV head.
  const Matrix queries = arena.TakeMatrix(Type::kF32, samples, shape.head_dim);
  const Matrix log_sums = arena.TakeMatrix(Type::kF32, samples, 1);
  const Matrix key_room = arena.TakeMatrix(Type::kF32, shape.tile, shape.head_dim);
  const Matrix profile_room = arena.TakeMatrix(Type::kF32, shape.tile, width);
  const Matrix out = shape.TakeHeadRows(arena, shape.heads);
  const Matrix tile_log_sums = arena.TakeMatrix(Type::kF32, shape.tile, shape.heads);
  const auto take = [&](KeyGrouping rule) {
    return Grouping{{arena, rule, count, shape.tile, shape.head_dim},
                    arena.Take<double>(count * width)};
  };
  std::array groupings{take(probe.groups), take(KeyGrouping::kRandom)};
  return [=](const LayerView& layer, const FittedCodec& fitted) mutable -> NamedFigures {
    // Skip a layer with a sliding window, because its scored queries see little of the context.
    if (layer.shape().window > 0) return {};
    Backend& backend = layer.backend();
    const Heads& cached = layer.cache.part(Side::kKeys).vectors;
    SampleQueries(layer, out, tile_log_sums, queries, log_sums);
    double margin = 0;
    for (int head = 0; head < cached.heads; ++head) {
      for (Grouping& grouping : groupings) {
        grouping.grouper.BeginHead(backend, fitted.centroids, head);
        backend.Zero(grouping.sums, count * width * static_cast<int64_t>(sizeof(double)));
        grouping.members.assign(count, 0);
      }
      for (const TokenRange& tile : Tiles({0, layer.sequence.context}, key_room.rows)) {
        const Matrix keys = ConvertInto(backend, HeadRows(cached, head, tile), key_room);
        const Matrix profiles = profile_room.Rows(0, tile.size());
        backend.MatMul(keys, queries.Rows(head * width, width), false, profiles);
        backend.UnitProfiles(log_sums.Row(head * width), profiles);
        for (Grouping& grouping : groupings) {
          const int32_t* groups = grouping.grouper.Assign(backend, keys, tile.begin);
          backend.AddRowsByGroup(profiles, groups, count, grouping.sums);
          for (const int32_t group : DownloadAll(backend, groups, tile.size()))
            ++grouping.members[group];
        }
      }
      const auto cosine = [&](const Grouping& grouping) {
        return MeanCosine(DownloadAll(backend, grouping.sums, count * width), grouping.members);
      };
      margin += (cosine(groupings[0]) - cosine(groupings[1])) / cached.heads;
    }
    return {{"margin", margin}};
  };
}

}  // namespace kvlab
