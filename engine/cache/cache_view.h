#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/quantizer/holding.h"
#include "engine/cache/attention_shape.h"

namespace kvlab {

// In an array of the positions at which tokens are evicted, this marks a token that never is.
inline constexpr int32_t kNeverDropped = INT32_MAX;

struct QueryTile {
  Heads vectors;                 // [tile, heads, head_dim], after RoPE and the model's own scales.
  int64_t first = 0;             // The position of the first query.
  const float* sinks = nullptr;  // [heads], or null: an extra logit in each head's softmax.
};

// Lets a cache get queries and RoPE from its attention layer. Only some kinds of compression need
// them, such as ranking tokens by attention or quantizing keys before RoPE.
struct Projections {
  QueryTile Queries(const TokenRange& tile) const { return {query(tile, true), tile.begin, sinks}; }

  // Computes the queries of the tile's tokens. The result is valid until the next call.
  std::function<Heads(const TokenRange& tile, bool after_rope)> query;
  // keys_before_rope() writes the keys of the tokens from position `first` on to `keys`, without
  // RoPE. apply_rope() applies RoPE to such keys in place.
  std::function<void(int64_t first, const Heads& keys)> keys_before_rope;
  std::function<void(int64_t first, const Heads& keys)> apply_rope;
  std::span<const float> rope_frequencies;
  float rope_gain = 1;
  const float* sinks = nullptr;
};

struct SquaredError {
  double size = 0;  // |exact|^2
  double miss = 0;  // |dequantized - exact|^2

  double Relative() const { return size > 0 ? std::sqrt(miss / size) : 0; }
  SquaredError& operator+=(const SquaredError& other) {
    size += other.size;
    miss += other.miss;
    return *this;
  }
};

// One list of token indices for each KV head. Each list is in ascending order.
using TokenLists = std::vector<std::vector<int32_t>>;

// Either the keys or the values of a layer's cache.
struct CachePart {
  // Returns the stored copies (`vectors`, and `recent` if present). Each is paired with a mask that
  // selects the tokens that a query reads from that copy.
  std::vector<std::pair<Heads, WindowPart>> Copies() const {
    if (!recent) return {{vectors, WindowPart{}}};
    return {{vectors, WindowPart{window}}, {*recent, WindowPart{window, true}}};
  }

  Heads vectors;  // [tokens, kv_heads, width]
  Holding holding;
  // A more precise copy, present if the quantizer's `keep` setting protects recent tokens. A query
  // reads the tokens inside `window` from this copy, and older tokens from `vectors`.
  std::optional<Heads> recent;
  Window window;
  TokenLists pins;       // The tokens that stay at high precision in `vectors`.
  SquaredError error;    // The error with all tokens quantized, even those in `pins`.
  bool clamped = false;  // Whether a scale or an outlier may have been clamped to fp16's range.
};

// Read-only access to a LayerCache. Copying a CacheView does not copy the device memory.
class CacheView {
 public:
  // Computes causal attention over the cached tokens, and writes it to `out`, a contiguous [tile,
  // heads, head_dim]. `log_sum`, [tile, heads], receives the log of each softmax's denominator.
  // Unless the cache is latent, keys and values must have the same width.
  void Attend(const QueryTile& queries, const Heads& out, float* log_sum) const;

  // Returns the cache's size when the query at position `query` attends. An unquantized number
  // counts as 16 bits.
  double Bytes(int64_t query) const;

  // Returns a [kv_heads, tokens] array of the total attention weight that each token receives from
  // the queries at the positions `queries`. A query contributes only to the tokens that the mask
  // `counted` selects for it. `sums` is device scratch of the result's size. The cache must start
  // at position 0, and must not be latent.
  std::vector<double> AttentionReceived(const Projections& projections, const TokenRange& queries,
                                        double* sums, const WindowPart& counted = {}) const;

  // Returns a view of this cache in which `vectors` replace the keys or the values.
  CacheView With(Side side, const Heads& vectors) const;
  // Returns a view of this cache in which `vectors`, {keys, values}, replace both sides. The view
  // has no higher-precision copy of the recent tokens, and no token in it is evicted.
  CacheView Of(const std::vector<Heads>& vectors) const;

  const DeviceContext& device() const { return *device_; }
  const AttentionShape& shape() const { return shape_; }
  int64_t size() const { return parts_.front().vectors.tokens; }
  const std::vector<CachePart>& parts() const { return parts_; }
  const CachePart& part(Side side) const { return parts_[static_cast<size_t>(side)]; }
  // Returns the position at which each token is evicted, [kv_heads, tokens], or null if none is.
  const int32_t* dropped() const { return dropped_; }

 protected:
  CacheView(const DeviceContext& device, AttentionShape shape, int64_t first)
      : device_(&device), shape_(std::move(shape)), first_(first) {}

  const DeviceContext* device_;
  AttentionShape shape_;
  int64_t first_;  // The position of the first token.
  std::vector<CachePart> parts_;
  // Scratch for a latent cache: [tokens, 1, head_dim]. Attend() joins keys and values here.
  Heads joined_;
  const int32_t* dropped_ = nullptr;
  int64_t dropped_from_ = 0;  // The position of the first eviction.
  bool rolling_ = false;  // Whether tokens are evicted again at each multiple of `dropped_from_`.

 private:
  // Works like Attend(), but requires that no eviction happens between two of the queries.
  void AttendAlike(const QueryTile& queries, const Heads& out, float* log_sum) const;
  // For a latent cache, concatenates the key and the value of each token that `call` sees, in
  // `joined_`. It then points both `call.keys` and `call.values` at those joined vectors.
  void Join(AttentionCall& call) const;
};

}  // namespace kvlab
