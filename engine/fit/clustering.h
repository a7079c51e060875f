#pragma once

#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/cache/head_basis.h"
#include "engine/pass/workspace.h"

namespace kvlab {

// Fits scale dictionaries and key centroids to one layer's cache. In each round the device assigns
// and the host takes the means. Of D entries, entry i starts at the sorted scale of index
// floor((2i + 1) * count / 2D), and centroid i at key floor(i * tokens / groups). One that nothing
// picks stays where it is.
class Clusterer {
 public:
  Clusterer(Arena& arena, const AttentionShape& shape, const Codec& codec);

  // Each is the FittedCodec member of that name.
  std::vector<float> FitDictionary(const Workspace& workspace, const Heads& cache) const;
  std::vector<float> FitCentroids(const Workspace& workspace, const Heads& keys) const;

 private:
  // Fills `vectors_`, and returns the host's copy of them.
  std::vector<float> Load(Backend& backend, const Heads& cache, bool in_basis) const;

  Codec codec_;
  std::vector<GroupExtent> extents_;
  Matrix vectors_;   // [kv_heads * tokens, head_dim], fp32.
  int32_t* chosen_;  // [kv_heads * tokens, groups of a vector]
  GroupExtent* device_extents_;
  float* dictionary_;
  Matrix centroids_;  // [ledger_groups, head_dim]
  int64_t tile_;
  HeadBasis basis_;  // A dictionary's, which is the same for every head.
};

}  // namespace kvlab
