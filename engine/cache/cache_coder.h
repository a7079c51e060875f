#pragma once

#include <cmath>
#include <functional>
#include <optional>

#include "common/quantizer/quantizer.h"
#include "engine/cache/head_coder.h"
#include "engine/pass/workspace.h"

namespace kvlab {

// Each is [span, kv_heads, head_dim].
struct CodingViews {
  Heads keys;  // Unquantized, for a ledger's groups.
  Heads source;
  Heads low;  // May be `source`.
  std::optional<Heads> high;
  int64_t first_counted = 0;  // The error leaves out the tokens before it.
};

struct SquaredError {
  double size = 0;  // |source|^2
  double miss = 0;  // |low copy - source|^2

  double Relative() const { return size > 0 ? std::sqrt(miss / size) : 0; }
  SquaredError& operator+=(const SquaredError& other) {
    size += other.size;
    miss += other.miss;
    return *this;
  }
};

struct CodingOutcome {
  SquaredError error;
  // Per value. A high copy that is not made has 0.
  double low_bits = 0;
  double high_bits = 0;
  bool clamped = false;  // A scale or an outlier of either copy may have been, to fp16's range.
};

// How many of a head's vectors are coded together. It is whole blocks of the codec, or all.
int64_t RowsAtATime(const AttentionShape& shape, const Codec& codec);

// Makes the decoded copies of one layer's keys or values.
class CacheCoder {
 public:
  CacheCoder(Arena& arena, const AttentionShape& shape, const Quantizer& quantizer);

  CodingOutcome Run(const Workspace& workspace, const FittedQuantizer& fitted,
                    const CodingViews& views);

 private:
  using TileStep = std::function<void(int head, const TokenRange& tile)>;

  void ForEachTile(const Workspace& workspace, const FittedQuantizer& fitted,
                   const CodingViews& views, const TileStep& step);
  // Makes the tile's high copy, and returns what its low copy is made from, in the low basis.
  Matrix CodeHigh(Backend& backend, const CodingViews& views, int head,
                  const TokenRange& tile) const;

  bool from_stored_;
  bool shared_basis_;
  Matrix low_rows_;   // [several tiles, head_dim], fp32.
  Matrix high_rows_;  // The same, if there is a high copy to make.
  HeadCoder low_;
  HeadCoder high_;
  double* sums_;  // [2]
};

}  // namespace kvlab
