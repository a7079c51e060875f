#pragma once

#include <functional>
#include <optional>

#include "engine/cache/cache_view.h"
#include "engine/cache/head_coder.h"

namespace kvlab {

// What a CacheCoder reads and writes, each [tokens, kv_heads, width].
struct CodingViews {
  Heads keys;  // The exact keys, which a ledger or a script may read.
  Heads source;
  Heads low;                  // The result of the quantizer's own codec. It may be `source`.
  std::optional<Heads> high;  // The result of its keep rule's codec.
  int64_t first_counted = 0;  // The error leaves out the tokens before this one.
};

struct CodingOutcome {
  SquaredError error;
  double low_bits = kUnquantizedBits;
  double high_bits = 0;  // It stays 0 if no high copy is made.
  bool clamped = false;  // As in CachePart.
};

// How many of a head's vectors are coded at a time: whole blocks of the codec, or all of them.
int64_t RowsAtATime(const AttentionShape& shape, const Codec& codec);

// Quantizes and dequantizes one part of a cache, whose vectors have `dim` channels.
class CacheCoder {
 public:
  CacheCoder(Arena& arena, const AttentionShape& shape, int dim, const Quantizer& quantizer);

  CodingOutcome Run(const DeviceContext& device, const FittedQuantizer& fitted,
                    const CodingViews& views);

 private:
  using TileStep = std::function<void(int head, const TokenRange& tile)>;

  void ForEachTile(const DeviceContext& device, const FittedQuantizer& fitted,
                   const CodingViews& views, const TileStep& step);
  // Makes the tile's high copy, and returns the input of the low codec, in that codec's basis.
  Matrix CodeHigh(Backend& backend, const CodingViews& views, int head,
                  const TokenRange& tile) const;

  bool from_stored_;
  bool shared_basis_;
  Matrix low_rows_;   // [RowsAtATime(), dim], fp32.
  Matrix high_rows_;  // The same, if there is a high copy to make.
  HeadCoder low_;
  HeadCoder high_;
  double* sums_;  // [2]
};

}  // namespace kvlab
