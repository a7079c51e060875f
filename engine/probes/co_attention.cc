// Asks whether tokens with similar keys are attended to together. A token's profile is the
// attention that it gets from up to 256 evenly spaced scored queries, in each query head of its KV
// head. The margin is the mean cosine between profiles within key groups, less that within random
// groups, averaged over the KV heads.

#include <numeric>

#include "engine/cache/key_grouper.h"
#include "engine/probes/probes.h"

namespace kvlab {
namespace {

constexpr int64_t kMostSamples = 256;

// The mean cosine over all pairs within a group. The squared norm of a sum of m unit vectors is m
// plus the cosines of all their ordered pairs.
double MeanCosine(const std::vector<double>& sums, const std::vector<double>& members) {
  double cosines = std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0);
  double pairs = 0;
  for (const double m : members) {
    cosines -= m;
    pairs += m * (m - 1);
  }
  return cosines / pairs;
}

class CoAttentionProbe {
 public:
  CoAttentionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe)
      : count_(probe.count),
        samples_(std::min(kMostSamples, shape.scored)),
        queries_(arena.TakeMatrix(Type::kF32, shape.heads * samples_, shape.head_dim)),
        log_sums_(arena.TakeMatrix(Type::kF32, queries_.rows, 1)),
        keys_(arena.TakeMatrix(Type::kF32, shape.tile, shape.head_dim)),
        profiles_(arena.TakeMatrix(Type::kF32, shape.tile, queries_.rows / shape.kv_heads)),
        tile_out_(shape.TakeHeadRows(arena, shape.heads)),
        tile_log_sums_(arena.TakeMatrix(Type::kF32, shape.tile, shape.heads)),
        groupings_{TakeGrouping(arena, probe.groups), TakeGrouping(arena, KeyGrouping::kRandom)} {}

  NamedFigures operator()(const LayerView& layer, const FittedCodec& fitted) const {
    if (layer.shape().window > 0) return {};  // The scored queries hardly see the context.
    SampleQueries(layer);
    const int kv_heads = layer.shape().kv_heads;
    double margin = 0;
    for (int head = 0; head < kv_heads; ++head)
      margin += HeadMargin(layer, fitted.centroids, head) / kv_heads;
    return {{"margin", margin}};
  }

 private:
  struct Grouping {
    KeyGrouper grouper;
    double* sums;  // [count, profile]: the sum of each group's unit profiles.
  };

  Grouping TakeGrouping(Arena& arena, KeyGrouping rule) const {
    return {KeyGrouper(arena, rule, count_, keys_.rows, static_cast<int>(keys_.cols)),
            arena.Take<double>(count_ * profiles_.cols)};
  }

  void SampleQueries(const LayerView& layer) const {
    Backend& backend = layer.backend();
    const AttentionShape& shape = layer.shape();
    const int heads = shape.heads;
    const float scale = AttentionScale(shape.head_dim);
    int64_t sample = 0;
    const auto position = [&] {
      return shape.scored_queries().begin + sample * shape.scored / samples_;
    };
    for (const TokenRange& tile : Tiles(shape.scored_queries(), shape.tile)) {
      const QueryTile queries = layer.projections.Queries(tile);
      layer.cache.Attend(queries, AsHeads(tile_out_.Rows(0, tile.size()), heads),
                         tile_log_sums_.Row(0));
      for (; position() < tile.end; ++sample) {
        const int64_t row = position() - tile.begin;
        backend.Convert(queries.vectors.Tokens(row, 1), scale,
                        AsStackedHeads(queries_, heads).Tokens(sample, 1));
        backend.Convert(AsHeads(tile_log_sums_, heads).Tokens(row, 1), 1,
                        AsStackedHeads(log_sums_, heads).Tokens(sample, 1));
      }
    }
  }

  double HeadMargin(const LayerView& layer, const std::vector<float>& centroids,
                    int kv_head) const {
    Backend& backend = layer.backend();
    const AttentionShape& shape = layer.shape();
    const int64_t width = profiles_.cols;
    for (const Grouping& grouping : groupings_) {
      grouping.grouper.BeginHead(backend, centroids, kv_head);
      backend.Zero(grouping.sums, count_ * width * static_cast<int64_t>(sizeof(double)));
    }
    std::vector members(groupings_.size(), std::vector<double>(count_));
    for (const TokenRange& tile : Tiles({0, shape.length - shape.scored}, shape.tile)) {
      const Matrix keys = ConvertInto(
          backend, HeadRows(layer.cache.part(Side::kKeys).vectors, kv_head, tile), keys_);
      const Matrix profiles = profiles_.Rows(0, tile.size());
      backend.MatMul(keys, queries_.Rows(kv_head * width, width), false, profiles);
      backend.UnitProfiles(log_sums_.Row(kv_head * width), profiles);
      for (size_t i = 0; i < groupings_.size(); ++i) {
        const int32_t* groups = groupings_[i].grouper.Assign(backend, keys, tile.begin);
        backend.AddRowsByGroup(profiles, groups, count_, groupings_[i].sums);
        for (const int32_t group : DownloadAll(backend, groups, tile.size())) ++members[i][group];
      }
    }
    const auto cosine = [&](size_t i) {
      return MeanCosine(DownloadAll(backend, groupings_[i].sums, count_ * width), members[i]);
    };
    return cosine(0) - cosine(1);
  }

  int count_;
  int64_t samples_;
  Matrix queries_;                   // [heads * samples, head_dim], fp32, scaled.
  Matrix log_sums_;                  // [heads * samples, 1]
  Matrix keys_;                      // [tile, head_dim], fp32.
  Matrix profiles_;                  // [tile, profile]
  Matrix tile_out_;                  // [tile, heads * head_dim]
  Matrix tile_log_sums_;             // [tile, heads]
  std::vector<Grouping> groupings_;  // By keys, and at random.
};

}  // namespace

Measurement MeasureCoAttention(Arena& arena, const AttentionShape& shape, const Probe& probe) {
  return CoAttentionProbe(arena, shape, probe);
}

}  // namespace kvlab
