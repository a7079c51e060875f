#pragma once

#include <cfloat>
#include <map>

#include "engine/cache/cache_view.h"
#include "engine/checkpoint/weights.h"
#include "engine/pass/pass_shape.h"
#include "engine/pass/token_rows.h"

namespace kvlab {

// The bytes of a workspace's arenas.
struct ArenaSizes {
  int64_t weights = 0;  // The dequantized weights of one layer, or of one tile of the output head.
  int64_t staging = 0;  // The next such weights as they are stored, on their way to a GPU.
  int64_t layer = 0;    // What lasts through a layer: its cache, or its recurrent state.
  int64_t step = 0;     // What lasts while one block works on one tile.
  int64_t job = 0;      // PassShape::job_bytes
};

// The buffers that every layer uses.
struct PassBuffers {
  PassBuffers(Arena& arena, const PassShape& shape);

  Matrix normed;        // [tile, hidden]
  Matrix spare_rows;    // [tile, hidden], if the residual stream is spilled.
  int32_t* non_finite;  // Watch() sets it.
};

// The model and all the memory of a pass, which is allocated up front.
class Workspace {
 public:
  Workspace(Backend& backend, WeightSource& model, const PassShape& shape, const ArenaSizes& sizes,
            std::function<void()> keep_alive);

  const DeviceContext& device() const { return device_; }
  Backend& backend() const { return device_.backend; }
  WeightSource& model() const { return model_; }
  const PassShape& shape() const { return shape_; }
  const ModelConfig& config() const { return shape_.config; }

  // Each call hands out the same memory again, and so ends its earlier use.
  Arena weights_arena() const { return {weights_.get(), sizes_.weights}; }
  Arena staging_arena() const { return {staging_.get(), sizes_.staging}; }
  Arena layer_arena() const {
    return {Advance(layer_.get(), shared_.layer), sizes_.layer - shared_.layer};
  }
  Arena step_arena() const { return {step_.get(), sizes_.step}; }
  Arena job_arena() const { return {Advance(job_.get(), shared_.job), sizes_.job - shared_.job}; }

  // Starts a pass over the shape's sequences. Unless `evicts`, none evicts and the branches are
  // left out. `tokens` are those of all samples, end to end, and must outlive the pass.
  void BeginPass(std::span<const int32_t> tokens, bool evicts);
  const std::vector<Sequence>& sequences() const { return sequences_; }
  // All samples as one sequence, for work that treats each token by itself.
  Sequence AllSamples() const { return {.length = std::ssize(tokens_)}; }
  std::span<const int32_t> Ids(const Sequence& sequence, const TokenRange& tile) const {
    return tokens_.subspan((sequence.branch ? 0 : sequence.row) + tile.begin, tile.size());
  }

  // Keeps a cache that later layers read, and the arenas' bytes that it uses, until the pass ends.
  void Share(const Sequence& sequence, const CacheView& cache, const ArenaSizes& used);
  const CacheView& SharedCache(const Sequence& sequence, int layer) const {
    return shared_caches_.at({sequence.index, layer});
  }

  TokenRows& residual() { return residual_; }

  // RMSNorm of a tile. The result is valid until the next call.
  Matrix Normalize(const Matrix& x, const float* weight);
  Matrix NormedRoom(int64_t rows) const { return buffers_.normed.Rows(0, rows); }

  // TokenRows::Open() and Read() on the residual stream.
  Matrix OpenResidual(const TokenRange& rows) { return residual_.Open(rows, buffers_.spare_rows); }
  Matrix ReadResidual(const TokenRange& rows) { return residual_.Read(rows, buffers_.spare_rows); }

  // Watch() notes a NaN or an infinity without waiting for the device. ExpectFinite() waits, and
  // fails if one was noted.
  void Watch(const Matrix& x) { backend().FlagBeyond(x, FLT_MAX, buffers_.non_finite); }
  void ExpectFinite(std::string_view where);

 private:
  DeviceContext device_;
  WeightSource& model_;
  PassShape shape_;
  ArenaSizes sizes_;
  TokenRows residual_;
  Buffer weights_;
  Buffer staging_;
  Buffer layer_;
  Buffer step_;
  Buffer job_;
  Buffer fixed_;
  PassBuffers buffers_;
  std::span<const int32_t> tokens_;
  std::vector<Sequence> sequences_;
  ArenaSizes shared_;
  std::map<std::pair<int, int>, CacheView> shared_caches_;  // By sequence and layer.
};

}  // namespace kvlab
