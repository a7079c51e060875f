#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/quantizer/holding.h"
#include "engine/cache/attention_shape.h"

namespace kvlab {

struct QueryTile {
  Heads vectors;                 // [tile, heads, head_dim], after RoPE and the model's own scales.
  int64_t first = 0;             // The position of the first query.
  const float* sinks = nullptr;  // [heads]: attention logits that belong to no token. Optional.
};

// What a cache may ask of the layer that fills it. Only some formats do.
struct Projections {
  QueryTile Queries(const TokenRange& tile) const { return {query(tile, true), tile.begin, sinks}; }

  // Computes the queries at some positions. They are valid until the next call.
  std::function<Heads(const TokenRange& tile, bool after_rope)> query;
  // These two write the keys of all the cache's tokens before RoPE, and rotate such keys in place.
  std::function<void(const Heads& keys)> keys_before_rope;
  std::function<void(const Heads& keys)> apply_rope;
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

// For each KV head, some of a cache's tokens in ascending order.
using TokenLists = std::vector<std::vector<int32_t>>;

// One kind of vector that a cache holds for every token, such as its keys or its values.
struct CachePart {
  // Each copy, with the tokens that a query reads from it.
  std::vector<std::pair<Heads, WindowPart>> Copies() const {
    if (!recent) return {{vectors, WindowPart{}}};
    return {{vectors, WindowPart{window}}, {*recent, WindowPart{window, true}}};
  }

  Heads vectors;  // [tokens, kv_heads, width]
  Holding holding;
  // Under a keep rule, a query reads the tokens in its `window` from this more precise copy.
  std::optional<Heads> recent;
  Window window;
  TokenLists pins;       // The tokens that stay at high precision in `vectors`.
  SquaredError error;    // Of the quantized vectors, before any were pinned.
  bool clamped = false;  // Whether a scale or an outlier may have been clamped to fp16's range.
};

// Read-only access to a LayerCache. A copy is a view of the same device memory.
class CacheView {
 public:
  // Causal attention over the tokens held. `out` is [tile, heads, head_dim] with no gaps, and
  // `log_sum`, [tile, heads], gets the log of each softmax's denominator. The backends' kernels
  // need keys and values of one width.
  void Attend(const QueryTile& queries, const Heads& out, float* log_sum) const;

  // The bytes that the cache stores when the query at that position attends. An exact value counts
  // as 16 bits.
  double Bytes(int64_t query) const;

  // The attention that each token gets from the `queries` that have it in `counted`, as [kv_heads,
  // tokens]. `sums` is scratch of that size. The cache must start at position 0.
  std::vector<double> AttentionReceived(const Projections& projections, const TokenRange& queries,
                                        double* sums, const WindowPart& counted = {}) const;

  // A view that reads other `vectors` for one part.
  CacheView With(Side side, const Heads& vectors) const;

  const DeviceContext& device() const { return *device_; }
  const AttentionShape& shape() const { return shape_; }
  int64_t size() const { return parts_.front().vectors.tokens; }
  const std::vector<CachePart>& parts() const { return parts_; }
  const CachePart& part(Side side) const { return parts_[static_cast<size_t>(side)]; }
  // [kv_heads, tokens] on the device, with 1 for an evicted token. Null without eviction.
  const uint8_t* dropped() const { return dropped_; }

 protected:
  CacheView(const DeviceContext& device, AttentionShape shape, int64_t first)
      : device_(&device), shape_(std::move(shape)), first_(first) {}

  const DeviceContext* device_;
  AttentionShape shape_;
  int64_t first_;  // The position of the first token.
  std::vector<CachePart> parts_;
  const uint8_t* dropped_ = nullptr;
  int64_t dropped_from_ = 0;  // The first query that no longer sees the evicted tokens.
};

}  // namespace kvlab
