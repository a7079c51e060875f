#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/architectures/config.h"
#include "engine/backend/backend.h"
#include "engine/pass/sequence.h"

namespace kvlab {

// How a pass is cut up. Tiles change rounding, so an arm and its reference share one plan.
struct TilePlan {
  int64_t tokens = 0;
  int64_t vocab = 0;
  bool spill = false;  // Whether rows that span the whole text are kept on the host.

  Place rows_place() const { return spill ? Place::kHost : Place::kDevice; }
  std::string Describe() const;
  bool operator==(const TilePlan&) const = default;
};

// All that decides the sizes of the buffers for work on one layer's cache.
struct AttentionShape {
  Type type = Type::kF32;
  int64_t length = 0;
  int64_t scored = 0;
  int64_t tile = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
};

// A part of a layer's turn: `queries` are answered from a cache of the tokens `held`.
struct Stretch {
  TokenRange held;
  TokenRange queries;
  int64_t filled = 0;  // The cache still has the tokens before this, from another sequence.
};

// All that decides the sizes of a pass's buffers.
struct PassShape {
  ModelConfig config;
  BackendTraits backend;
  int64_t stored_weight_bytes = 2;  // Of one weight in the widest tensor of the model's files.
  // Of the longest sequence, or in a workspace of the one that it has entered.
  int64_t length = 0;
  int64_t scored = 0;  // All tokens after the context.
  TilePlan tiles;
  // What the job's own work on a layer's cache takes. Optional.
  std::function<int64_t(const AttentionShape&, int layer)> job_bytes;
  // If the job can take a layer's cache in stretches: they start at a multiple of this. Absent or
  // 0, it needs the whole span at once.
  std::function<int64_t(int layer)> coded_together;
  std::vector<Sequence> sequences;  // Empty stands for one, of `length` and `scored`.

  // Of the sequences that are no branches.
  int64_t tokens() const;
  int64_t scored_tokens() const;
  int64_t rows() const;  // Of the residual stream.
  Type type() const { return backend.type; }
  // The whole span, or for a layer with a window stretches of a few windows. The last comes first,
  // so each still finds the layer's input for the tokens before its queries.
  std::vector<Stretch> Stretches(int layer) const;
  // Its length is that of the longest stretch.
  AttentionShape At(int layer) const;
  int64_t JobBytes(int layer) const { return job_bytes ? job_bytes(At(layer), layer) : 0; }
  // The tokens that go to experts together. Each expert's weights are fetched once for them.
  int64_t batch() const { return std::min(tokens(), 16 * tiles.tokens); }
  // The queries that predict the scored tokens.
  TokenRange scored_queries() const { return {length - scored - 1, length - 1}; }
};

// Consecutive parts of `range`, each of `size` but the last.
std::vector<TokenRange> Tiles(const TokenRange& range, int64_t size);

}  // namespace kvlab
