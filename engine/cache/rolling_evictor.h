#pragma once

#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {

// Simulates evicting after every `eviction.every` tokens. Each time, it copies the tokens that are
// still held into a separate cache and scores that, so dropped and future tokens have no effect.
class RollingEvictor {
 public:
  // `eviction` must outlive this object.
  RollingEvictor(Arena& arena, const AttentionShape& shape, const Eviction& eviction);

  // Returns the position at which each token is evicted, or kNeverDropped, as [kv_heads, tokens].
  // `cache` must hold the whole span.
  std::vector<int32_t> Run(const CacheView& cache, const Projections& projections,
                           const RollingEviction& schedule) const;

 private:
  // Returns a cache of only the tokens `held`, which lists the same number for each KV head. Each
  // token has the precision at which it is read at the position `query`.
  CacheView Gather(const CacheView& cache, const TokenLists& held, int64_t query) const;

  Evictor evictor_;
  std::vector<Heads> parts_;
  int32_t* tokens_;  // [length]
};

}  // namespace kvlab
