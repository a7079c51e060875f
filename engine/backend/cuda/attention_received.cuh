#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "engine/backend/attention.h"

// Helpers for the tensor-core and cuBLAS versions of AddAttentionReceived(), which sums the
// attention that each token gets. Phase one finds every query's softmax denominator. Phase two
// recomputes the scores, and a single thread adds to each token's sum, so the order of additions is
// fixed.
namespace kvlab::cuda {

// Returns how many versions of the keys the call reads: 1 for `keys` alone, or 2 if recent tokens
// also have a more precise copy in `recent_keys`.
__host__ __device__ inline int CopyCount(const ReceivedCall& call) {
  return call.key_window.recent == 0 && call.key_window.block == 1 ? 1 : 2;
}

// Returns an AttentionCall without values, for the scores against `keys` (copy 0) or `recent_keys`
// (copy 1). If `counted` is given, all tokens outside it are masked.
__host__ __device__ inline AttentionCall ScoresOfCopy(const ReceivedCall& call, int copy,
                                                      const WindowPart& counted = {}) {
  AttentionCall scores;
  scores.queries = call.queries;
  scores.first_query = call.first_query;
  scores.keys = copy == 0 ? call.keys : call.recent_keys;
  scores.mask = {{call.key_window, copy == 1}, counted};
  scores.mask.sliding = call.sliding;
  return scores;
}

// Returns the call's queries that attend to `token`, counted from its first query. Both ends of the
// range lie within the call's queries, and neither decreases as `token` increases.
__device__ inline TokenRange QueriesSeeing(const AttentionCall& call, int64_t token) {
  const auto in_tile = [&](int64_t query) {
    return min(max(query - call.first_query, int64_t{0}), call.queries.tokens);
  };
  const auto seeing = [&](const WindowPart& part) {
    const int64_t leaves = in_tile(part.window.Leaves(token));
    return part.inside ? TokenRange{in_tile(token), leaves}
                       : TokenRange{leaves, call.queries.tokens};
  };
  const int64_t sliding = call.mask.sliding;
  const TokenRange reached{0, sliding > 0 ? in_tile(token + sliding) : call.queries.tokens};
  return seeing(call.mask.keys).Within(seeing(call.mask.values)).Within(reached);
}

template <typename Visit>
void ForEachQueryPart(const ReceivedCall& call, int64_t most, const Visit& visit) {
  for (int64_t first = 0; first < call.queries.tokens; first += most) {
    ReceivedCall part = call;
    part.queries = call.queries.Tokens(first, std::min(most, call.queries.tokens - first));
    part.first_query += first;
    visit(part);
  }
}

}  // namespace kvlab::cuda
