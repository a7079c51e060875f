#pragma once

#include <cfloat>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string_view>

#include "engine/checkpoint/weights.h"
#include "engine/pass/arena.h"
#include "engine/pass/pass_shape.h"
#include "engine/pass/token_rows.h"

namespace kvlab {

// The bytes of a workspace's arenas.
struct ArenaSizes {
  int64_t weights = 0;  // One layer's, or one tile of the output head, decoded.
  int64_t staging = 0;  // The next ones as they are stored, on a discrete device.
  int64_t layer = 0;    // What lasts through a layer: its cache, or its recurrent state.
  int64_t step = 0;     // What lasts through one step on one tile.
  int64_t job = 0;      // PassShape::job_bytes
};

// A second copy of the keys or the values, which a query sees for the tokens in its window.
struct RecentCopy {
  Window window;
  Heads copy;
};

// What a layer's queries read, each copy [span, kv_heads, head_dim].
struct LayerCache {
  const Heads& side(Side side) const { return side == Side::kKeys ? keys : values; }

  Heads keys;
  Heads values;
  std::optional<RecentCopy> recent_keys;
  std::optional<RecentCopy> recent_values;
  const uint8_t* dropped = nullptr;  // AttentionCall::dropped, for the queries after the context.
};

// What a pass uses throughout, whatever the layer.
struct PassBuffers {
  PassBuffers(Arena& arena, const PassShape& shape);

  Matrix normed;        // [tile, hidden]
  Matrix spare_rows;    // [tile, hidden], if the residual stream is spilled.
  int32_t* non_finite;  // A flag.
};

// The model and all the memory of a pass over one span, allocated up front.
class Workspace {
 public:
  Workspace(Backend& backend, WeightSource& model, const PassShape& shape, const ArenaSizes& sizes,
            std::function<void()> keep_alive);

  Backend& backend() const { return backend_; }
  WeightSource& model() const { return model_; }
  const PassShape& shape() const { return shape_; }
  const ModelConfig& config() const { return shape_.config; }

  // Each call starts the arena afresh, and so ends its earlier use.
  Arena weights_arena() const { return {weights_.get(), sizes_.weights}; }
  Arena staging_arena() const { return {staging_.get(), sizes_.staging}; }
  Arena layer_arena() const {
    return {Advance(layer_.get(), lent_.layer), sizes_.layer - lent_.layer};
  }
  Arena step_arena() const { return {step_.get(), sizes_.step}; }
  Arena job_arena() const { return {Advance(job_.get(), lent_.job), sizes_.job - lent_.job}; }

  // A pass starts, on the shape's sequences, or unless `evicts` on them with no eviction and no
  // branch. `tokens` are those of the rows that are no branch's, and must outlive it.
  void BeginPass(std::span<const int32_t> tokens, bool evicts);
  const std::vector<Sequence>& sequences() const { return sequences_; }

  // All below is of the sequence that was entered last.
  void Enter(int place);
  // Enters all `tokens` as if they were one sequence, for work that takes each token alone.
  void EnterAll();
  int place() const { return place_; }
  const Sequence& sequence() const { return sequence_; }
  std::span<const int32_t> tokens() const {
    return tokens_.subspan(sequence_.branch ? 0 : sequence_.row);
  }
  // Tiles() of at most `size` tokens that suit the sequence.
  std::vector<TokenRange> Cut(const TokenRange& tokens, int64_t size) const;
  std::vector<TokenRange> Cut(const TokenRange& tokens) const {
    return Cut(tokens, shape_.tiles.tokens);
  }

  // Keeps a layer's cache to the end of the pass, and with it `used` of the layer's and job's
  // arenas.
  void Lend(int layer, const LayerCache& cache, const ArenaSizes& used);
  const LayerCache& Lent(int layer) const { return lent_caches_.at({layer, place_}); }

  TokenRows& residual() { return residual_; }
  Matrix OpenResidual(const TokenRange& tile) {
    return residual_.Open(sequence_.RowsOf(tile), buffers_.spare_rows);
  }
  Matrix ReadResidual(const TokenRange& tile) {
    return residual_.Read(sequence_.RowsOf(tile), buffers_.spare_rows);
  }
  void CommitResidual(const TokenRange& tile, const Matrix& rows) {
    residual_.Commit(sequence_.RowsOf(tile), rows);
  }

  // For long work between reports of progress. It throws if the job is cancelled.
  void KeepAlive() const { keep_alive_(); }

  // RMSNorm of a tile, valid until the next call.
  Matrix Normalize(const Matrix& x, const float* weight);
  Matrix NormedRoom(int64_t rows) const { return buffers_.normed.Rows(0, rows); }

  // Watch() notes a NaN or an infinity without waiting for the device. ExpectFinite() waits, and
  // fails if one was noted.
  void Watch(const Matrix& x) { backend_.FlagBeyond(x, FLT_MAX, buffers_.non_finite); }
  void ExpectFinite(std::string_view where);

 private:
  Backend& backend_;
  WeightSource& model_;
  PassShape shape_;
  ArenaSizes sizes_;
  std::function<void()> keep_alive_;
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
  Sequence sequence_;
  int place_ = 0;
  ArenaSizes lent_;
  std::map<std::pair<int, int>, LayerCache> lent_caches_;  // By layer and place.
};

[[noreturn]] void FailNonFinite(std::string_view where);

}  // namespace kvlab
