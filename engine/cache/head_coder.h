#pragma once

#include <optional>
#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/backend/backend.h"
#include "engine/cache/fitted.h"
#include "engine/cache/head_basis.h"
#include "engine/cache/key_grouper.h"
#include "engine/pass/arena.h"

namespace kvlab {

// One codec at work on a KV head, whose tokens it is given in order, as fp32 tiles of up to `rows`.
// Every tile but the last is a whole number of the codec's blocks.
class HeadCoder {
 public:
  HeadCoder(Arena& arena, const Codec& codec, int64_t rows, int dim);

  // A script codes the whole span beforehand, and Code() then hands out its rows.
  void Adopt(ScriptedCopy copy, int64_t span);
  double Bits() const { return codec_.scripted() ? scripted_.bits : CodecBits(codec_, dim_); }

  // Clamped() says whether, since the last Reset(), a value came that fp16 scales may not hold.
  void Reset(Backend& backend) const { backend.Zero(clamped_, sizeof *clamped_); }
  bool Clamped(Backend& backend) const { return DownloadAll(backend, clamped_, 1)[0] != 0; }

  void BeginHead(Backend& backend, const FittedCodec& fitted, int head);

  void EnterBasis(Backend& backend, const Matrix& x) const { basis_.Enter(backend, x); }
  void LeaveBasis(Backend& backend, const Matrix& x) const { basis_.Leave(backend, x); }

  // Replaces `x`, which is in the basis, by its decoded form. The basis is orthogonal, so a ledger
  // and a gain can be applied inside it. `keys` are the same tokens', unquantized.
  void Code(Backend& backend, const Matrix& keys, int64_t first_position, const Matrix& x) const;

 private:
  Codec codec_;
  int dim_;
  std::vector<GroupExtent> extents_;
  GroupExtent* device_extents_;
  float* dictionary_;  // Scales or levels, as the grid has them.
  int32_t* clamped_;   // A flag.
  float* balancing_room_;
  HeadBasis basis_;
  // For a ledger.
  std::optional<KeyGrouper> grouper_;
  Matrix debts_;  // [ledger_groups, dim]
  // For a script.
  ScriptedCopy scripted_;
  int64_t span_ = 0;

  int head_ = 0;
  Coding coding_;
  float gain_ = 1;
};

}  // namespace kvlab
