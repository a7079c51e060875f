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

// `window` is a query's most recent tokens, which are kept at higher precision. This selects either
// those tokens or all the older ones. The default window is empty, so all tokens count as older.
struct WindowPart {
  Window window;
  bool inside = false;

  KVLAB_HD TokenRange Seen(int64_t query) const {
    const int64_t edge = window.First(query);
    return inside ? TokenRange{edge, query + 1} : TokenRange{0, edge};
  }
};

// The tokens that a query can attend to if the model's sliding window is `sliding` (0 for none).
KVLAB_HD inline TokenRange Reach(int64_t sliding, int64_t query) {
  return {sliding > 0 && query >= sliding ? query + 1 - sliding : 0, query + 1};
}

// Says which tokens each query sees in one attention call. The default is the causal mask. Keys and
// values may each have a more precise copy for recent tokens. A call reads one copy of each, so a
// query needs up to four calls. The range from Seen() never moves back as `query` grows.
struct AttentionMask {
  WindowPart keys;
  WindowPart values;
  TokenRange within{0, INT64_MAX};
  int64_t sliding = 0;

  KVLAB_HD TokenRange Seen(int64_t query) const {
    return keys.Seen(query).Within(values.Seen(query)).Within(within).Within(Reach(sliding, query));
  }
};

// Counts the multiply-adds in the dot products of each query with the keys that `mask` lets it see.
inline double ScoreProducts(const Heads& queries, int64_t first_query, const AttentionMask& mask) {
  int64_t seen = 0;
  for (int64_t t = 0; t < queries.tokens; ++t) seen += mask.Seen(first_query + t).size();
  return static_cast<double>(seen * queries.heads * queries.dim);
}

KVLAB_HD inline float AttentionScale(int dim) { return 1 / sqrtf(static_cast<float>(dim)); }

// The attention score given to an evicted token. It is finite so that a call that sees only evicted
// tokens still has a valid softmax. That result gets zero weight when merged with another call's.
inline constexpr float kDroppedScore = -1e30F;

// The arguments of Backend::Attend(), which computes softmax(q k^T / sqrt(dim)) v for a tile (a run
// of consecutive queries). Query head h reads KV head h / (heads / kv_heads).
struct AttentionCall {
  Heads queries;            // [tile, heads, dim]
  int64_t first_query = 0;  // The position of the tile's first token.
  Heads keys;               // [span, kv_heads, dim], from position 0.
  Heads values;             // The shape and strides are those of `keys`.
  AttentionMask mask;
  Heads out;  // [tile, heads, dim]; zeros for a query that sees nothing.
  // [tile, heads]: the log of the softmax's denominator; -infinity for a query that sees nothing.
  float* log_sum = nullptr;
  // If set, `out` and `log_sum` hold attention over other tokens, which this call merges with.
  bool merge = false;
  // [kv_heads, span]: the first query that no longer sees each token, because it was evicted. It is
  // optional. No token may be evicted between two queries of the same call.
  const int32_t* dropped = nullptr;

  // The range from the first to the last token that any of the queries sees.
  TokenRange SeenByAny() const {
    return {mask.Seen(first_query).begin, mask.Seen(first_query + queries.tokens - 1).end};
  }
  KVLAB_HD bool Drops(int kv_head, int64_t token) const {
    return dropped != nullptr && dropped[kv_head * keys.tokens + token] <= first_query;
  }
};

// The arguments of Backend::AddAttentionReceived(). For each KV head and cached token, it adds to
// `sums` the attention probabilities that the token receives. They are summed over the given
// queries, and over all query heads that share the KV head.
struct ReceivedCall {
  Heads queries;  // [tile, heads, dim]
  int64_t first_query = 0;
  Heads keys;  // [span, kv_heads, dim], from position 0.
  // For the tokens in its `key_window`, a query reads the more precise `recent_keys`, not `keys`.
  Window key_window;
  Heads recent_keys;
  // A query adds to `sums` only for the tokens that this selects. The query's softmax still covers
  // every token that it attends to.
  WindowPart counted;
  double* sums = nullptr;  // [kv_heads, span]
  int64_t sliding = 0;
  const float* sinks = nullptr;  // [heads], optional: an extra logit in each head's softmax.

  TokenRange Counted(int64_t query) const {
    return counted.Seen(query).Within(Reach(sliding, query));
  }
};

}  // namespace kvlab
