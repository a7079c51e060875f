#pragma once

#include <vector>

#include "common/experiment/experiment.h"
#include "engine/blocks/attention.h"
#include "engine/cache/key_grouper.h"

namespace kvlab {

// Asks whether tokens of one key group are attended together more than those of a random group.
// It samples m = min(256, scored) queries, at context - 1 + floor(i * scored / m), and gives the
// mean margin over KV heads.
class CoAttentionProbe {
 public:
  CoAttentionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe);

  double Margin(AttentionLayer& layer, const std::vector<float>& centroids) const;

 private:
  struct Grouping {
    KeyGrouper grouper;
    double* sums;  // [count, profile]: of each group's unit profiles.
  };

  Grouping TakeGrouping(Arena& arena, KeyGrouping rule) const;
  void SampleQueries(AttentionLayer& layer) const;
  double HeadMargin(AttentionLayer& layer, const std::vector<float>& centroids, int kv_head) const;

  int count_;
  int64_t samples_;
  // A profile has an element for each query head of a KV head and each sampled query.
  Matrix queries_;                   // [heads * samples, head_dim], fp32, scaled.
  Matrix log_sums_;                  // [heads * samples, 1]
  Matrix keys_;                      // [tile, head_dim], fp32.
  Matrix profiles_;                  // [tile, profile]
  Matrix tile_out_;                  // [tile, heads * head_dim]
  Matrix tile_log_sums_;             // [tile, heads]
  std::vector<Grouping> groupings_;  // By keys, and at random.
};

}  // namespace kvlab
