#pragma once

#include <cmath>
#include <cstdint>

#include "common/quantizer/window.h"
#include "engine/backend/views.h"

namespace kvlab {

// The tokens [begin, end). The range is empty if end <= begin.
struct TokenRange {
  int64_t begin = 0;
  int64_t end = 0;

  KVLAB_HD int64_t size() const { return end > begin ? end - begin : 0; }

  KVLAB_HD TokenRange Within(const TokenRange& other) const {
    return {begin > other.begin ? begin : other.begin, end < other.end ? end : other.end};
  }
};

// Selects the tokens inside a query's window of recent tokens, or those before that window. The
// default selects every token up to the query's own.
struct WindowPart {
  Window window;
  bool inside = false;

  KVLAB_HD TokenRange Seen(int64_t query) const {
    const int64_t edge = window.First(query);
    return inside ? TokenRange{edge, query + 1} : TokenRange{0, edge};
  }
};

// The tokens that a query can attend to under the model's sliding window. 0 means no such window.
KVLAB_HD inline TokenRange Reach(int64_t sliding, int64_t query) {
  return {sliding > 0 && query >= sliding ? query + 1 - sliding : 0, query + 1};
}

// The tokens that one attention call covers. The default is the causal mask. Keys and values may
// each have a window in which a more precise copy is read, so a query needs up to four calls, one
// for each pair of copies. Both ends of Seen() only move forward from one query to the next.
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

// The score of an evicted token. It is finite so that a call that sees only evicted tokens still
// has a valid softmax, whose weight becomes zero when it is merged with another call's.
inline constexpr float kDroppedScore = -1e30F;

// Computes softmax(q k' / sqrt(dim)) v for a tile of queries, where ' transposes. Query head h
// reads KV head h / (heads / kv_heads).
struct AttentionCall {
  Heads queries;            // [tile, heads, dim]
  int64_t first_query = 0;  // The position of the tile's first token.
  Heads keys;               // [span, kv_heads, dim], from position 0.
  Heads values;             // Laid out as the keys are.
  AttentionMask mask;
  Heads out;  // [tile, heads, dim]; zeros for a query that sees nothing.
  // [tile, heads]: the log of the softmax's denominator; -infinity for a query that sees nothing.
  float* log_sum = nullptr;
  // If set, `out` and `log_sum` hold attention over other tokens, which this call merges with.
  bool merge = false;
  const uint8_t* dropped = nullptr;  // [kv_heads, span]: 1 for an evicted token. Optional.

  KVLAB_HD bool Drops(int kv_head, int64_t token) const {
    return dropped != nullptr && dropped[kv_head * keys.tokens + token] != 0;
  }
};

// Adds to each token's sum the attention probability that it receives from a tile of queries, over
// all query heads of its KV head. A softmax covers the query's Reach() and its head's sink logit.
struct ReceivedCall {
  Heads queries;  // [tile, heads, dim]
  int64_t first_query = 0;
  Heads keys;  // [span, kv_heads, dim], from position 0.
  // Inside this window, if it is not empty, a query reads `recent_keys` in place of `keys`.
  Window key_window;
  Heads recent_keys;
  // A query adds only to the sums of these tokens. By default it adds to all that it sees.
  WindowPart counted;
  double* sums = nullptr;  // [kv_heads, span]
  int64_t sliding = 0;
  const float* sinks = nullptr;  // [heads]: optional sink logits, which belong to no token.

  TokenRange Counted(int64_t query) const {
    return counted.Seen(query).Within(Reach(sliding, query));
  }
};

}  // namespace kvlab
