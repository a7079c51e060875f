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

// The arguments of HeadCoder::Code(), for one batch of n tokens.
struct CodingStep {
  Heads x;    // [n, heads, dim]
  Heads out;  // It may be `x`.
  // fp32 scratch, [heads * n, dim]. `x` or `out` may be these rows, one head after another.
  Matrix room;
  Crossings crossings{true, true};
  Matrix keys;                 // The unquantized keys of the same tokens, for error feedback.
  int64_t first_position = 0;  // That of the batch's first token.
};

// Quantizes `heads` KV heads in one number format (`codec`). Tokens must arrive in order, in
// batches of at most `tokens`. Every batch but the last must be a multiple of Codec::block().
class HeadCoder {
 public:
  HeadCoder(Arena& arena, const Codec& codec, int64_t tokens, int heads, int dim, int key_dim);

  // Stores a Python quantizer's output for all `span` tokens. Code() then copies rows from it.
  void Adopt(ScriptedCopy copy, int64_t span);
  double Bits() const;

  // Clamped() says whether any input since Reset() may have overflowed its group's fp16 scale.
  void Reset(Backend& backend) const { backend.Zero(clamped_, sizeof *clamped_); }
  bool Clamped(Backend& backend) const { return DownloadAll(backend, clamped_, 1)[0] != 0; }

  // Prepares to quantize `heads_` consecutive KV heads, starting at `head`. A step's
  // `first_position` is counted from `origin`, which is a position in the span.
  void BeginHead(Backend& backend, const FittedCodec& fitted, int head, int64_t origin = 0);

  // Quantizes and dequantizes a batch, including the codec's error feedback and gain.
  void Code(Backend& backend, const CodingStep& step) const;
  // Copies a batch without quantizing it, and applies only the step's crossings.
  void Copy(Backend& backend, const CodingStep& step) const {
    basis_.Run(backend, {step.x, step.out}, step.crossings, step.room);
  }

 private:
  // Quantizes and dequantizes `step.room` in place, for a codec that CodeRows() cannot run.
  void CodeInRoom(Backend& backend, const CodingStep& step) const;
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
