#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "engine/backend/attention.h"

// Shared by the fused and the cuBLAS versions of AddAttentionReceived(). Each has two phases. The
// first finds every query's softmax denominator. The second computes the counted scores again, and
// one thread adds to each token's sum. So there are no atomics, and sums have a fixed order.
namespace kvlab::cuda {

// Copy 0 is `keys`, and copy 1 is `recent_keys`.
__host__ __device__ inline int CopyCount(const ReceivedCall& call) {
  return call.key_window.recent == 0 && call.key_window.block == 1 ? 1 : 2;
}

// Describes the scores against one copy of the keys as an attention call without values. If
// `counted` is given, it masks the other tokens.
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

// The queries that see `token`, counted from the start of the call's tile: the inverse of Seen().
// Neither end ever moves back from one token to the next, or leaves the tile.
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

// The range from the first to the last token that any of the call's queries sees.
inline TokenRange SeenByTile(const AttentionCall& call) {
  return {call.mask.Seen(call.first_query).begin,
          call.mask.Seen(call.first_query + call.queries.tokens - 1).end};
}

// Cuts the call into calls of at most `most` queries.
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
