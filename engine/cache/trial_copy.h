#pragma once

#include <functional>

#include "engine/blocks/attention.h"
#include "engine/cache/cache_coder.h"

namespace kvlab {

// A codec's decoded copy of one side of a layer's cache, made beside the exact one, which stays.
class TrialCopy {
 public:
  TrialCopy(Arena& arena, const AttentionShape& shape, const Codec& codec);

  void Make(AttentionLayer& layer, Side side, const FittedCodec& fitted);

  const Heads& decoded() const { return decoded_; }

  // Calls `visit` for each tile of `queries` with the exact attention's output over the exact
  // values and over the decoded ones, each [tile, heads * head_dim].
  void Attend(AttentionLayer& layer, const TokenRange& queries,
              const std::function<void(const Matrix& exact, const Matrix& decoded)>& visit) const;

 private:
  CacheCoder coder_;
  Heads decoded_;
  Matrix exact_out_;
  Matrix decoded_out_;
  float* log_sum_;
};

}  // namespace kvlab
