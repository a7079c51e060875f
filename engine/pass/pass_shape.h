#pragma once

#include <string>

#include "engine/architectures/config.h"
#include "engine/pass/sequence.h"

namespace kvlab {

// A pass is one run of the model over its input. This says how many tokens (a "tile"), and how many
// vocabulary entries, it processes at a time. These sizes affect rounding, so an arm and its
// reference must use the same plan.
struct TilePlan {
  int64_t tokens = 0;
  int64_t vocab = 0;
  bool spill = false;  // Whether the residual stream is kept in host memory.

  Place rows_place() const { return spill ? Place::kHost : Place::kDevice; }
  std::string Describe() const;
  bool operator==(const TilePlan&) const = default;
};

// A part of a span that an attention layer processes with one filling of its cache. The cache holds
// the tokens `held` while the tokens `queries` attend to it.
struct Stretch {
  TokenRange held;
  TokenRange queries;
};

// Everything that determines the sizes of a pass's buffers.
struct PassShape {
  ModelConfig config;
  BackendTraits backend;
  int64_t stored_weight_bytes = 2;  // The size of one weight in the checkpoint's widest type.
  // The number of tokens in the longest sequence, and how many of them follow its context.
  int64_t length = 0;
  int64_t scored = 0;
  TilePlan tiles;
  // Returns the device memory that the job needs to compress or measure a layer's cache. Optional.
  std::function<int64_t(const AttentionShape&, int layer)> job_bytes;
  // Returns how many consecutive tokens `layer` compresses as a unit, so that the span is split
  // only at multiples of that. If this is unset or returns 0, the span is not split.
  std::function<int64_t(int layer)> coded_together;
  std::vector<Sequence> sequences;  // If empty, the pass has one sequence, longest().

  Sequence longest() const { return {length, length - scored}; }
  // These count all tokens and the scored tokens, once for each sample however many arms run on it.
  int64_t tokens() const;
  int64_t scored_tokens() const;
  int64_t rows() const;  // The number of rows in the residual stream, over all samples and arms.
  Type type() const { return backend.type; }
  // Splits a sequence into stretches, each of which fills the cache anew. A layer with a sliding
  // window may use stretches a few windows long, and any other layer uses a single one. They are
  // returned last to first, because a stretch reads the layer's input for some tokens of the
  // stretch before it, and running that earlier stretch overwrites the input.
  std::vector<Stretch> Stretches(int layer, const Sequence& sequence) const;
  // Returns the shape of the layer's cache, sized for the longest result of Stretches().
  AttentionShape At(int layer, const Sequence& sequence) const;
  // Returns how many rows of the residual stream a mixture of experts routes at once. Each expert
  // is loaded once per batch. Set `branches` if the pass has branches (see Sequence). The batch is
  // then larger, so that their extra rows need not start another batch.
  int64_t batch(bool branches) const {
    const int64_t most = 16 * tiles.tokens;
    return std::min(tokens(), most) + (branches ? std::min(rows() - tokens(), most) : 0);
  }
};

}  // namespace kvlab
