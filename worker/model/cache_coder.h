#pragma once

#include <optional>

#include "common/quantizer.h"
#include "worker/model/head_coder.h"
#include "worker/model/workspace.h"

namespace kvlab {

// Each is [span, kv_heads, head_dim].
struct CodingViews {
  Heads keys;  // Unquantized, for a ledger's groups.
  Heads source;
  Heads low;  // May be `source`.
  std::optional<Heads> high;
};

struct SquaredSums {
  double source = 0;
  double error = 0;  // Of the low copy.
};

// Makes the decoded copies of one layer's keys or values.
class CacheCoder {
 public:
  CacheCoder(Arena& arena, const PassShape& shape, const Quantizer& quantizer);

  SquaredSums Run(const Workspace& workspace, const FittedQuantizer& fitted,
                  const CodingViews& views);

 private:
  void CodeTile(Backend& backend, const CodingViews& views, int head, const TokenRange& tile) const;

  bool from_stored_;
  bool shared_basis_;
  Matrix low_rows_;   // [several tiles, head_dim], fp32.
  Matrix high_rows_;  // The same, if there is a high copy to make.
  HeadCoder low_;
  HeadCoder high_;
  double* sums_;  // [2]
};

}  // namespace kvlab
