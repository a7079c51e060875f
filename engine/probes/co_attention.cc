#include "engine/probes/co_attention.h"

#include <cmath>
#include <numeric>

namespace kvlab {
namespace {

constexpr int64_t kMostSamples = 256;

// Over all pairs in a group. The square of a sum of m unit vectors is m plus their pairs' cosines.
double MeanCosine(const std::vector<double>& sums, const std::vector<double>& members) {
  double cosines = std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0);
  double pairs = 0;
  for (const double m : members) {
    cosines -= m;
    pairs += m * (m - 1);
  }
  return cosines / pairs;
}

}  // namespace

CoAttentionProbe::CoAttentionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe)
    : count_(probe.count),
      samples_(std::min(kMostSamples, shape.scored)),
      queries_(arena.TakeMatrix(Type::kF32, shape.heads * samples_, shape.head_dim)),
      log_sums_(arena.TakeMatrix(Type::kF32, queries_.rows, 1)),
      keys_(arena.TakeMatrix(Type::kF32, shape.tile, shape.head_dim)),
      profiles_(arena.TakeMatrix(Type::kF32, shape.tile, queries_.rows / shape.kv_heads)),
      tile_out_(TakeHeadRows(arena, shape, shape.heads)),
      tile_log_sums_(arena.TakeMatrix(Type::kF32, shape.tile, shape.heads)),
      groupings_{TakeGrouping(arena, probe.groups), TakeGrouping(arena, KeyGrouping::kRandom)} {}

CoAttentionProbe::Grouping CoAttentionProbe::TakeGrouping(Arena& arena, KeyGrouping rule) const {
  return {KeyGrouper(arena, rule, count_, keys_.rows, static_cast<int>(keys_.cols)),
          arena.Take<double>(count_ * profiles_.cols)};
}

double CoAttentionProbe::Margin(AttentionLayer& layer, const std::vector<float>& centroids) const {
  SampleQueries(layer);
  const int kv_heads = layer.cache().keys.heads;
  double margin = 0;
  for (int head = 0; head < kv_heads; ++head)
    margin += HeadMargin(layer, centroids, head) / kv_heads;
  return margin;
}

void CoAttentionProbe::SampleQueries(AttentionLayer& layer) const {
  Backend& backend = layer.workspace().backend();
  const AttentionShape shape = layer.shape();
  const int heads = shape.heads;
  const float scale = AttentionScale(shape.head_dim);
  int64_t sample = 0;
  const auto position = [&] {
    return layer.scored_queries().begin + sample * shape.scored / samples_;
  };
  for (const TokenRange& tile : Tiles(layer.scored_queries(), shape.tile)) {
    const Heads queries = layer.Queries(tile);
    backend.Attend(layer.BeginCall(queries, tile.begin,
                                   AsHeads(tile_out_.Rows(0, tile.size()), heads),
                                   tile_log_sums_.Row(0)));
    for (; position() < tile.end; ++sample) {
      const int64_t row = position() - tile.begin;
      backend.Convert(queries.Tokens(row, 1), scale,
                      AsStackedHeads(queries_, heads).Tokens(sample, 1));
      backend.Convert(AsHeads(tile_log_sums_, heads).Tokens(row, 1), 1,
                      AsStackedHeads(log_sums_, heads).Tokens(sample, 1));
    }
  }
}

double CoAttentionProbe::HeadMargin(AttentionLayer& layer, const std::vector<float>& centroids,
                                    int kv_head) const {
  Backend& backend = layer.workspace().backend();
  const AttentionShape shape = layer.shape();
  const int64_t width = profiles_.cols;
  for (const Grouping& grouping : groupings_) {
    grouping.grouper.BeginHead(backend, centroids, kv_head);
    backend.Zero(grouping.sums, count_ * width * static_cast<int64_t>(sizeof(double)));
  }
  std::vector members(groupings_.size(), std::vector<double>(count_));
  for (const TokenRange& tile : Tiles({0, shape.length - shape.scored}, shape.tile)) {
    const Matrix keys = keys_.Rows(0, tile.size());
    const Matrix profiles = profiles_.Rows(0, tile.size());
    backend.Convert(AsHeads(layer.cache().keys.Head(kv_head).Rows(tile.begin, tile.size())), 1,
                    AsHeads(keys));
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

}  // namespace kvlab
