#pragma once

#include "engine/cache/cache_view.h"
#include "engine/pass/pass_shape.h"

namespace kvlab {

// Read-only access to an attention layer whose cache is full and whose queries have yet to attend.
// Probes, calibration, scripts and dumps see a layer through this.
struct LayerView {
  const DeviceContext& device() const { return cache.device(); }
  Backend& backend() const { return device().backend; }
  const AttentionShape& shape() const { return cache.shape(); }
  int index() const { return shape().layer; }

  const ModelConfig& config;
  const Sequence& sequence;
  const CacheView& cache;
  const Projections& projections;
  Matrix output_weight;  // [hidden, heads * head_dim]
  // Scratch memory on the device, sized by PassShape::job_bytes. Use it only before the cache is
  // compressed, because compression uses the same memory.
  Arena scratch;
  // Writes to `rows` what the tile's residual stream would be after attending over a cache.
  std::function<void(const CacheView&, const TokenRange& tile, const Matrix& rows)> attend;
};

}  // namespace kvlab
