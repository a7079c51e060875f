#pragma once

#include <optional>
#include <vector>

#include "engine/cache/fitted.h"
#include "engine/cache/head_basis.h"
#include "engine/cache/key_grouper.h"
#include "engine/cache/transform_coder.h"

namespace kvlab {

// Returns the table of scales or levels that the codec's grid reads for one head, if it has any.
std::vector<float> DictionaryOf(const Codec& codec, const FittedCodec& fitted, int head);

// Quantizes `heads` KV heads in one number format (`codec`). Tokens must arrive in order, in
// batches of at most `tokens`. A batch of n tokens is an fp32 matrix, [heads * n, dim], with one
// head's rows after another's. In every batch but the last, n must be a multiple of Codec::block().
class HeadCoder {
 public:
  HeadCoder(Arena& arena, const Codec& codec, int64_t tokens, int heads, int dim, int key_dim);

  // Stores a Python quantizer's output for all `span` tokens. Code() then copies rows from it.
  void Adopt(ScriptedCopy copy, int64_t span);
  double Bits() const;

  // Clamped() says whether any input since Reset() may have overflowed its group's fp16 scale.
  void Reset(Backend& backend) const { backend.Zero(clamped_, sizeof *clamped_); }
  bool Clamped(Backend& backend) const { return DownloadAll(backend, clamped_, 1)[0] != 0; }

  // Prepares to quantize `heads_` consecutive KV heads, starting at `head`. Code()'s
  // `first_position` is counted from `origin`, which is a position in the span.
  void BeginHead(Backend& backend, const FittedCodec& fitted, int head, int64_t origin = 0);

  void EnterBasis(Backend& backend, const Matrix& x) const { basis_.Enter(backend, x); }
  void LeaveBasis(Backend& backend, const Matrix& x) const { basis_.Leave(backend, x); }

  // Quantizes and dequantizes `x` in place, including the codec's error feedback and gain. Call
  // EnterBasis() on `x` first. `keys` are the unquantized keys of the same tokens.
  void Code(Backend& backend, const Matrix& keys, int64_t first_position, const Matrix& x) const;

 private:
  void CodeBlocks(Backend& backend, const Matrix& x) const;

  Codec codec_;
  int heads_;
  int dim_;
  std::vector<GroupExtent> extents_;
  GroupExtent* device_extents_;
  float* dictionary_;  // The grid's table of scales or of levels.
  int32_t* clamped_;
  float* balancing_room_;
  HeadBasis basis_;
  std::optional<TransformCoder> transform_;
  std::optional<KeyGrouper> grouper_;
  // [ledger_groups, dim]. With error feedback (`ledger`), each group of tokens carries its rounding
  // error here, to be added to the group's next token.
  Matrix debts_;
  ScriptedCopy scripted_;
  int64_t span_ = 0;

  int head_ = 0;
  int64_t origin_ = 0;
  Coding coding_;
  float gain_ = 1;
};

}  // namespace kvlab
