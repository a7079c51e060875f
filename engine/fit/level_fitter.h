#pragma once

#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/cache/head_basis.h"
#include "engine/pass/workspace.h"

namespace kvlab {

// Fits the levels of the `kmeans` grid to one side of a layer's cache. The values pass through a
// histogram on the host, a tile at a time, so its memory does not grow with the calibration.
class LevelFitter {
 public:
  LevelFitter(Arena& arena, const AttentionShape& shape, const Codec& codec);

  // `bases` is FittedCodec::basis, and the result is FittedCodec::levels.
  std::vector<float> Fit(const Workspace& workspace, const Heads& cache,
                         const std::vector<float>& bases) const;

 private:
  Codec codec_;
  Matrix rows_;  // [several tiles, head_dim], fp32.
  HeadBasis basis_;
};

}  // namespace kvlab
