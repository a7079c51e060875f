#include "engine/cache/head_coder.h"

#include <cmath>

#include "engine/cache/normal_levels.h"

namespace kvlab {
namespace {

int DictionarySize(const Codec& codec) {
  const bool has_levels = LevelsOf(codec.grid) != Levels::kNone;
  return 1 << (has_levels ? codec.bits : codec.dictionary_bits);
}

// A group's scale, zero point and outliers are stored in fp16. Returns the largest input magnitude
// for which none of them can overflow.
float LargestUnclamped(const Codec& codec, int dim) {
  constexpr float kLargestFp16 = 65504;
  const GroupScale scale = Grids()[GridIndex(codec.grid)].scale;
  const int size = codec.axis == Axis::kChannel ? codec.group : std::min(codec.group, dim);
  if (scale == GroupScale::kNorm) return kLargestFp16 / std::sqrt(static_cast<float>(size));
  // A 1-bit grid's step is max - min, which can be twice the largest magnitude.
  if (scale == GroupScale::kRange) return codec.bits == 1 ? kLargestFp16 / 2 : kLargestFp16;
  if (codec.outliers > 0) return kLargestFp16;
  if (scale == GroupScale::kNotFp16) return INFINITY;
  const int bits = codec.boost > 0 ? std::min(codec.bits, codec.boost_bits) : codec.bits;
  return kLargestFp16 * static_cast<float>(std::max((1 << (bits - 1)) - 1, 1));
}

}  // namespace

std::vector<float> DictionaryOf(const Codec& codec, const FittedCodec& fitted, int head) {
  if (!fitted.scales.empty()) return {fitted.scales[head]};
  if (LevelsOf(codec.grid) == Levels::kNormal) return NormalLevels(codec.bits);
  return LevelsOf(codec.grid) == Levels::kFitted ? fitted.levels : fitted.dictionary;
}

HeadCoder::HeadCoder(Arena& arena, const Codec& codec, int64_t tokens, int heads, int dim,
                     int key_dim)
    : codec_(codec),
      heads_(heads),
      dim_(dim),
      extents_(codec.axis == Axis::kChannel ? std::vector<GroupExtent>{{0, codec.group, codec.bits}}
                                            : GroupLayout(codec, dim)),
      device_extents_(arena.Take<GroupExtent>(std::ssize(extents_))),
      dictionary_(arena.Take<float>(DictionarySize(codec))),
      clamped_(arena.Take<int32_t>(1)),
      balancing_room_(arena.Take<float>(codec.balance > 0
                                            ? heads * tokens / codec.balance *
                                                  Balancing::kRoomPerLine * (codec.balance + dim)
                                            : 0)),
      basis_(arena, codec, heads * tokens, dim) {
  if (codec.packed()) transform_.emplace(arena, codec, tokens, heads, dim);
  if (codec.ledger != KeyGrouping::kNone) {
    grouper_.emplace(arena, codec.ledger, codec.ledger_groups, tokens, key_dim);
    debts_ = arena.TakeMatrix(Type::kF32, codec.ledger_groups, dim);
  }
}

void HeadCoder::Adopt(ScriptedCopy copy, int64_t span) {
  scripted_ = std::move(copy);
  span_ = span;
}

double HeadCoder::Bits() const {
  if (transform_) return transform_->Bits();
  return codec_.scripted() ? scripted_.bits : CodecBits(codec_, dim_);
}

void HeadCoder::BeginHead(Backend& backend, const FittedCodec& fitted, int head, int64_t origin) {
  head_ = head;
  origin_ = origin;
  if (transform_) return transform_->BeginHead(backend, fitted, head);
  if (!codec_.quantizes() || codec_.scripted()) return;
  UploadAll(backend, extents_, device_extents_);
  const std::vector<float> dictionary = DictionaryOf(codec_, fitted, head);
  if (!dictionary.empty()) UploadAll(backend, dictionary, dictionary_);
  coding_ = {GridIndex(codec_.grid),
             codec_.outliers,
             device_extents_,
             static_cast<int>(extents_.size()),
             dictionary_,
             static_cast<int>(dictionary.size())};
  gain_ = fitted.gain.empty() ? static_cast<float>(codec_.gain) : fitted.gain[0];

  basis_.BeginHead(backend, fitted.basis, head);
  if (grouper_) {
    grouper_->BeginHead(backend, fitted.centroids, head);
    backend.Zero(debts_.data, debts_.bytes());
  }
}

void HeadCoder::Code(Backend& backend, const CodingStep& step) const {
  if (!codec_.quantizes()) return Copy(backend, step);
  // The trellis grid has a transform of its own, so it has no basis to enter or leave.
  if (transform_)
    return transform_->RoundTrip(backend, origin_ + step.first_position, step.x, step.out);
  RowsCall call{step.x, step.out};
  if (!codec_.scripted()) {
    call.flag = clamped_;
    call.limit = LargestUnclamped(codec_, dim_);
  }
  if (!codec_.scripted() && !grouper_ && codec_.balance == 0 && codec_.axis == Axis::kToken) {
    call.coding = coding_;
    call.gain = gain_;
    return basis_.Run(backend, call, step.crossings, step.room);
  }
  call.out = AsStackedHeads(step.room, heads_);
  basis_.Run(backend, call, {.enter = step.crossings.enter}, step.room);
  CodeInRoom(backend, step);
  basis_.Run(backend, {.x = call.out, .out = step.out, .gain = gain_},
             {.leave = step.crossings.leave}, step.room);
}

void HeadCoder::CodeInRoom(Backend& backend, const CodingStep& step) const {
  const Matrix& x = step.room;
  if (codec_.scripted()) {
    for (int i = 0; i < heads_; ++i) {
      const Matrix own = AsStackedHeads(x, heads_).Head(i);
      backend.Upload(scripted_.decoded.get() + ((head_ + i) * span_ + step.first_position) * dim_,
                     own.bytes(), own.data);
    }
  } else if (grouper_) {
    backend.CodeRowsWithDebt(coding_, grouper_->Assign(backend, step.keys, step.first_position),
                             debts_, x);
  } else {
    // A block must not straddle two heads, so heads that end in a partial block go one at a time.
    const int64_t tokens = x.rows / heads_;
    for (const TokenRange& part :
         Tiles({0, x.rows}, tokens % codec_.block() == 0 ? x.rows : tokens))
      CodeBlocks(backend, x.Rows(part.begin, part.size()));
  }
}

// Quantizes the whole blocks of `x`, and leaves any rows after them exact.
void HeadCoder::CodeBlocks(Backend& backend, const Matrix& x) const {
  if (codec_.balance > 0) {
    backend.CodeBalanced(coding_, {x.Row(0), x.rows / codec_.balance, codec_.balance, dim_,
                                   codec_.axis == Axis::kChannel, balancing_room_});
  } else if (const int64_t whole = x.rows / codec_.group * codec_.group; whole > 0) {
    backend.CodeColumns(coding_, codec_.group, x.Rows(0, whole));
  }
}

}  // namespace kvlab
