#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/architectures/config.h"
#include "engine/backend/backend.h"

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

// All that decides the sizes of a pass's buffers.
struct PassShape {
  ModelConfig config;
  BackendTraits backend;
  int64_t stored_weight_bytes = 2;  // Of one weight in the widest tensor of the model's files.
  int64_t length = 0;
  int64_t scored = 0;
  TilePlan tiles;
  // What the job's own work on a layer's cache takes. Optional.
  std::function<int64_t(const AttentionShape&, int layer)> job_bytes;

  Type type() const { return backend.type; }
  AttentionShape At(int layer) const;
  // The queries that predict the scored tokens.
  TokenRange scored_queries() const { return {length - scored - 1, length - 1}; }
};

// Consecutive parts of `range`, each of `size` but the last.
std::vector<TokenRange> Tiles(const TokenRange& range, int64_t size);

}  // namespace kvlab
