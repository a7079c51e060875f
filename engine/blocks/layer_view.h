#pragma once

#include "engine/blocks/latent_heads.h"
#include "engine/cache/cache_view.h"
#include "engine/pass/pass_shape.h"

namespace kvlab {

// The steps of an attention layer, for code that runs it over other caches than its own. Each step
// takes at most one tile of tokens, and none changes the forward pass's residual stream.
class AttentionSteps {
 public:
  // Returns the residual stream that enters the layer. It is valid until the next step.
  virtual Matrix Input(const TokenRange& tile) = 0;
  // Returns the queries, [tile, heads, head_dim], which are valid until queries are next computed.
  // In a model with gated attention, each query is followed by its gate, which doubles its size.
  virtual Heads Queries(const TokenRange& tile) = 0;
  // Attends over `cache` with the queries of the tokens from position `first` on. `out` is
  // contiguous, [tile, heads * head_dim].
  virtual void Attend(const CacheView& cache, const Heads& queries, int64_t first,
                      const Matrix& out) = 0;
  // Projects rows of Attend()'s output, from any tokens, and adds them to `sums`, [rows, hidden].
  virtual void AddOutput(const Matrix& attended, const Matrix& sums) = 0;

 protected:
  ~AttentionSteps() = default;
};

// Read-only access to an attention layer after its cache is filled and before its attention runs.
// Code that measures the cache, fits a quantizer to it or saves it to files gets one of these.
struct LayerView {
  const DeviceContext& device() const { return cache.device(); }
  Backend& backend() const { return device().backend; }
  const AttentionShape& shape() const { return cache.shape(); }
  int index() const { return shape().layer; }

  const ModelConfig& config;
  const Sequence& sequence;
  const CacheView& cache;
  const Projections& projections;
  Matrix output_weight;  // [hidden, AttentionSpec::output_width()]
  // Scratch memory on the device, sized by PassShape::job_bytes. Use it only before the cache is
  // compressed, because compression uses the same memory.
  Arena scratch;
  AttentionSteps* steps = nullptr;
  const LatentHeads* latent = nullptr;  // It is set only in a layer with latent attention.
};

}  // namespace kvlab
