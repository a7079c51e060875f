#pragma once

#include <cfloat>
#include <map>

#include "engine/cache/cache_view.h"
#include "engine/checkpoint/weights.h"
#include "engine/pass/pass_shape.h"
#include "engine/pass/resident_weights.h"
#include "engine/pass/token_rows.h"

namespace kvlab {

// The size in bytes of each of a workspace's arenas (preallocated regions of device memory).
struct ArenaSizes {
  int64_t weights = 0;  // The dequantized weights of one layer, or of a slice of the output head.
  int64_t staging = 0;  // The next weights to be used, uploaded to a GPU but not yet dequantized.
  int64_t layer = 0;    // Data that lives for one layer, such as its cache or recurrent state.
  int64_t step = 0;     // Scratch for running attention or an MLP on one batch of tokens.
  int64_t job = 0;      // Scratch for compressing, fitting to or measuring one layer's cache.
};

struct PassBuffers {
  PassBuffers(Arena& arena, const PassShape& shape);

  Matrix normed;        // [tile, hidden]
  Matrix spare_rows;    // [tile, hidden], used if the residual stream is kept on the host.
  int32_t* ids;         // [tile]: the tokens whose embeddings are gathered.
  int32_t* non_finite;  // Workspace::Watch() sets this flag if it finds a NaN or an infinity.
};

// Holds the model and all the memory that a pass needs. The memory is allocated in the constructor.
class Workspace {
 public:
  // `resident` is null if the weights are to be uploaded each time that they are used.
  Workspace(Backend& backend, WeightSource& model, ResidentWeights* resident,
            const PassShape& shape, const ArenaSizes& sizes, std::function<void()> keep_alive);

  const DeviceContext& device() const { return device_; }
  Backend& backend() const { return device_.backend; }
  WeightSource& model() const { return model_; }
  ResidentWeights* resident() const { return resident_; }
  const PassShape& shape() const { return shape_; }
  const ModelConfig& config() const { return shape_.config; }

  // Each call returns an arena over the same memory, so earlier allocations from it become invalid.
  Arena weights_arena() const { return {weights_.get(), sizes_.weights}; }
  Arena staging_arena() const { return {staging_.get(), sizes_.staging}; }
  Arena layer_arena() const {
    return {Advance(layer_.get(), shared_.layer), sizes_.layer - shared_.layer};
  }
  Arena step_arena() const { return {step_.get(), sizes_.step}; }
  Arena job_arena() const { return {Advance(job_.get(), shared_.job), sizes_.job - shared_.job}; }

  // Starts a pass over shape().sequences. If `evicts` is false, as for the reference, no sequence
  // evicts, and the branches (see Sequence) are left out. `tokens` is all the samples joined, and
  // must outlive the pass.
  void BeginPass(std::span<const int32_t> tokens, bool evicts);
  const std::vector<Sequence>& sequences() const { return sequences_; }
  // Returns all samples joined into one sequence, for steps that process each token independently.
  Sequence AllSamples() const { return {.length = std::ssize(tokens_)}; }
  std::span<const int32_t> Ids(const Sequence& sequence, const TokenRange& tile) const {
    return tokens_.subspan((sequence.branch ? 0 : sequence.row) + tile.begin, tile.size());
  }

  // Keeps `cache` until the pass ends, so that later layers can read it. `used` is the memory that
  // it occupies, which layer_arena() and job_arena() then stop handing out.
  void Share(const Sequence& sequence, const CacheView& cache, const ArenaSizes& used);
  const CacheView& SharedCache(const Sequence& sequence, int layer) const {
    return shared_caches_.at({sequence.index, layer});
  }

  TokenRows& residual() { return residual_; }

  // Returns the RMSNorm of each row of `x`, in a buffer that the next call overwrites.
  Matrix Normalize(const Matrix& x, const float* weight);
  Matrix NormedRoom(int64_t rows) const { return buffers_.normed.Rows(0, rows); }
  int32_t* ids_room() const { return buffers_.ids; }

  // These return rows of the residual stream on the device. Only ReadResidual() is sure to load
  // their contents. Call residual().Commit() after changing them.
  Matrix OpenResidual(const TokenRange& rows) { return residual_.Open(rows, buffers_.spare_rows); }
  Matrix ReadResidual(const TokenRange& rows) { return residual_.Read(rows, buffers_.spare_rows); }

  // Watch() sets a flag if `x` has a NaN or an infinity, without waiting for the device.
  // ExpectFinite() waits for the device, and fails if the flag is set.
  void Watch(const Matrix& x) { backend().FlagBeyond(x, FLT_MAX, buffers_.non_finite); }
  void ExpectFinite(std::string_view where);

 private:
  DeviceContext device_;
  WeightSource& model_;
  ResidentWeights* resident_;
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
