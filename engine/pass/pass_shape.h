#pragma once

#include <string>

#include "engine/architectures/config.h"
#include "engine/pass/sequence.h"

namespace kvlab {

// The tile sizes of a pass. They change rounding, so an arm and its reference share one plan.
struct TilePlan {
  int64_t tokens = 0;
  int64_t vocab = 0;
  bool spill = false;  // Whether the residual stream is kept in host memory.

  Place rows_place() const { return spill ? Place::kHost : Place::kDevice; }
  std::string Describe() const;
  bool operator==(const TilePlan&) const = default;
};

// Some `queries` of a layer, and the tokens that its cache holds while they attend.
struct Stretch {
  TokenRange held;
  TokenRange queries;
};

// All that decides the sizes of a pass's buffers.
struct PassShape {
  ModelConfig config;
  BackendTraits backend;
  int64_t stored_weight_bytes = 2;  // The size of one weight in the checkpoint's widest type.
  // The longest sequence's tokens, and how many of them follow its context.
  int64_t length = 0;
  int64_t scored = 0;
  TilePlan tiles;
  // The memory that the job needs to compress or to probe a layer's cache. Optional.
  std::function<int64_t(const AttentionShape&, int layer)> job_bytes;
  // A stretch of that layer must start at a multiple of this many tokens. If it is absent or gives
  // 0, the job needs the whole span in the cache at once.
  std::function<int64_t(int layer)> coded_together;
  std::vector<Sequence> sequences;  // If empty, the pass has only longest().

  Sequence longest() const { return {length, length - scored}; }
  // These two leave out the branches.
  int64_t tokens() const;
  int64_t scored_tokens() const;
  int64_t rows() const;  // Of the residual stream.
  Type type() const { return backend.type; }
  // A layer with a sliding window runs in stretches of a few windows, and any other in one. The
  // last stretch comes first, so that the rows before it still hold the layer's input.
  std::vector<Stretch> Stretches(int layer, const Sequence& sequence) const;
  // The shape of a layer's cache in the longest of those stretches.
  AttentionShape At(int layer, const Sequence& sequence) const;
  // The tokens that go to experts together. Each expert's weights are fetched once for them.
  int64_t batch() const { return std::min(tokens(), 16 * tiles.tokens); }
};

}  // namespace kvlab
