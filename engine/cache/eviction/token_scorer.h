#pragma once

#include "common/experiment/eviction_table.h"
#include "common/experiment/experiment.h"
#include "engine/cache/cache_view.h"
#include "engine/cache/fitted.h"

// An eviction method scores the context's tokens, and those with the highest scores stay. Each
// method is one file in this folder and one row of eviction_table.h.
namespace kvlab {

using Scores = std::vector<double>;

// Above any method's score, and small enough that adding a position to it is exact.
inline constexpr double kAlwaysKept = 1e15;

// The context that a method scores, dequantized as the context's last query sees it.
struct EvictionInput {
  Backend& backend() const { return cache.device().backend; }
  const AttentionShape& shape() const { return cache.shape(); }

  // Calls `step` with each tile of one head's vectors, in fp32.
  void ForEachTile(Side side, int head,
                   const std::function<void(const TokenRange&, const Matrix&)>& step) const;
  // The dot product of each vector with the same row of `partner(its tile)`.
  Scores Dots(Side side, int head, const std::function<Matrix(const Matrix&)>& partner) const;
  Scores Norms(Side side, int head) const;

  const Eviction& eviction;
  const CacheView& cache;
  const Projections& projections;
  int64_t context;
  Matrix rows;  // Scratch, [tile, the largest width] in fp32.
  float* dots;  // Scratch, [tokens].
};

// Returns one KV head's scores, [context]. It is called for the heads in order, from 0.
using Scorer = std::function<Scores(const EvictionInput& input, int head)>;

// A method's function takes the device memory that it needs from `arena`, and returns its scorer.
#define KVLAB_DECLARE_SCORER(name, Make, ...) \
  Scorer Make(Arena& arena, const AttentionShape& shape);
KVLAB_EVICTION_METHODS(KVLAB_DECLARE_SCORER)
#undef KVLAB_DECLARE_SCORER

// Scores the context by the eviction's method or by `script`, and returns the tokens to drop.
// `span.dropped` says how many, as a mean over the KV heads.
using Evictor = std::function<TokenLists(const CacheView& cache, const Projections& projections,
                                         const SpanSize& span, const ScoreByScript& script)>;
// `eviction` must outlive the result.
Evictor MakeEvictor(Arena& arena, const AttentionShape& shape, const Eviction& eviction);

}  // namespace kvlab
