#pragma once

#include <cmath>
#include <cstdint>

#include "common/quantizer/window.h"
#include "engine/backend/views.h"

namespace kvlab {

// Tokens [begin, end); none if end <= begin.
struct TokenRange {
  int64_t begin = 0;
  int64_t end = 0;

  KVLAB_HD int64_t size() const { return end > begin ? end - begin : 0; }

  KVLAB_HD TokenRange Within(const TokenRange& other) const {
    return {begin > other.begin ? begin : other.begin, end < other.end ? end : other.end};
  }
};

// The tokens inside a query's window, or those before it. By default, all up to the query.
struct WindowPart {
  Window window;
  bool inside = false;

  KVLAB_HD TokenRange Seen(int64_t query) const {
    const int64_t edge = window.First(query);
    return inside ? TokenRange{edge, query + 1} : TokenRange{0, edge};
  }
};

// What a model's own sliding window leaves to a query. 0 is no window.
KVLAB_HD inline TokenRange Reach(int64_t sliding, int64_t query) {
  return {sliding > 0 && query >= sliding ? query + 1 - sliding : 0, query + 1};
}

// The tokens that one attention call covers. The default is the causal mask. Keys and values may
// each have a window, and then a query's tokens fall into up to four parts, one for each pair of
// copies. Neither end of the range ever moves back from one query to the next.
struct AttentionMask {
  WindowPart keys;
  WindowPart values;
  TokenRange within{0, INT64_MAX};
  int64_t sliding = 0;

  KVLAB_HD TokenRange Seen(int64_t query) const {
    return keys.Seen(query).Within(values.Seen(query)).Within(within).Within(Reach(sliding, query));
  }
};

KVLAB_HD inline float AttentionScale(int dim) { return 1 / sqrtf(static_cast<float>(dim)); }

// The score of an evicted token. It is finite, so a call that sees only such tokens still has a
// softmax, which weighs nothing once it is merged.
inline constexpr float kDroppedScore = -1e30F;

// softmax(q k' / sqrt(dim)) v for a tile of queries. Query head h reads KV head
// h / (heads / kv_heads).
struct AttentionCall {
  Heads queries;            // [tile, heads, dim]
  int64_t first_query = 0;  // The position of the tile's first token.
  Heads keys;               // [span, kv_heads, dim], from position 0.
  Heads values;             // Laid out as the keys are.
  AttentionMask mask;
  Heads out;  // [tile, heads, dim]; zeros for a query that sees nothing.
  // [tile, heads]: the log of the softmax's denominator; -infinity for a query that sees nothing.
  float* log_sum = nullptr;
  // Whether `out` and `log_sum` hold the result of other tokens, which this call then joins.
  bool merge = false;
  const uint8_t* dropped = nullptr;  // [kv_heads, span]: 1 for an evicted token. Optional.

  KVLAB_HD bool Drops(int kv_head, int64_t token) const {
    return dropped != nullptr && dropped[kv_head * keys.tokens + token] != 0;
  }
};

// Adds to each token the attention probability that it gets from a tile of queries, summed over the
// query heads of its KV head. Each query's softmax is over its Reach(), and its head's sink.
struct ReceivedCall {
  Heads queries;  // [tile, heads, dim]
  int64_t first_query = 0;
  Heads keys;  // [span, kv_heads, dim], from position 0.
  // A query sees `recent_keys`, laid out as `keys` are, inside this window. Unused if it is empty.
  Window key_window;
  Heads recent_keys;
  // A query adds only to these of its tokens. By default, to all.
  WindowPart counted;
  double* sums = nullptr;  // [kv_heads, span]
  int64_t sliding = 0;
  const float* sinks = nullptr;  // [heads]: a score that belongs to no token. Optional.

  TokenRange Counted(int64_t query) const {
    return counted.Seen(query).Within(Reach(sliding, query));
  }
};

}  // namespace kvlab
