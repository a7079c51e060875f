#pragma once

#include "common/experiment/eviction_table.h"
#include "common/experiment/experiment.h"
#include "engine/cache/cache_view.h"
#include "engine/cache/fitted.h"

// An eviction method scores the context's tokens, and those with the highest scores stay. Each
// built-in method has a row in eviction_table.h, which names its scorer in this folder.
namespace kvlab {

using Scores = std::vector<double>;

// A score that makes sure that a token is kept. It exceeds any real score, but is small enough that
// adding a token's position to it, to break ties, is exact in a double.
inline constexpr double kAlwaysKept = 1e15;

// Gives an eviction method the context's keys and values. Each token is read at the precision at
// which the context's last query sees it.
struct EvictionInput {
  Backend& backend() const { return cache.device().backend; }
  const AttentionShape& shape() const { return cache.shape(); }

  // Calls `step` with one head's keys or values in fp32, one range of tokens (a tile) at a time.
  void ForEachTile(Side side, int head,
                   const std::function<void(const TokenRange&, const Matrix&)>& step) const;
  // Returns one dot product for each context token. `partner` maps a tile of the head's vectors to
  // a matrix of the same shape, and each vector is multiplied by its own row of that matrix.
  Scores Dots(Side side, int head, const std::function<Matrix(const Matrix&)>& partner) const;
  Scores Norms(Side side, int head) const;

  const Eviction& eviction;
  const CacheView& cache;
  const Projections& projections;
  int64_t context;
  Matrix rows;  // Scratch, [shape().head_tile(), the largest width] in fp32.
  float* dots;  // Scratch, [tokens].
};

// Returns a score for each context token in one KV head. Heads are scored in order, from head 0.
using Scorer = std::function<Scores(const EvictionInput& input, int head)>;

// Declares a factory function for each eviction method. A factory allocates its method's memory
// from `arena` and returns the method's Scorer.
#define KVLAB_DECLARE_SCORER(name, Make, ...) \
  Scorer Make(Arena& arena, const AttentionShape& shape);
KVLAB_EVICTION_METHODS(KVLAB_DECLARE_SCORER)
#undef KVLAB_DECLARE_SCORER

// Scores the context's tokens with a built-in method or with `script`, and returns those to drop.
// `span.dropped` is the mean number of tokens to drop from each KV head.
using Evictor = std::function<TokenLists(const CacheView& cache, const Projections& projections,
                                         const SpanSize& span, const ScoreByScript& script)>;
// `eviction` must outlive the result.
Evictor MakeEvictor(Arena& arena, const AttentionShape& shape, const Eviction& eviction);

}  // namespace kvlab
