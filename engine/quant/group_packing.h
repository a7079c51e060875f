#pragma once

#include "engine/quant/balanced_tile.h"
#include "engine/quant/levels.h"

// Packs quantized values into bits, and unpacks them, for every grid but the trellis. Each value is
// stored as the index of its level. A group (values that share a scale) has a header with its
// scale, any zero point, and then each outlier's fp16 value and index. packed_format.h defines
// tiles, blocks and bit planes. Compile this without fused multiply-adds.
//
// If groups lie along a token's vector, a tile has each group in turn: the 32 tokens' headers, and
// then the codes. BalancedTile's scales, if any, follow the block's tiles. If groups lie along a
// channel, a tile has the codes and then any such scales, and the headers follow the block's tiles.
namespace kvlab::groups {

// Returns `count` bits, up to 32, from bit number `first` of `words` on.
KVLAB_HD inline uint32_t ReadBits(const uint32_t* words, int first, int count) {
  if (count == 0) return 0;
  uint64_t both = words[first / 32];
  if (first % 32 + count > 32) both |= uint64_t{words[first / 32 + 1]} << 32;
  return static_cast<uint32_t>(both >> first % 32 & ((uint64_t{1} << count) - 1));
}

// The opposite of ReadBits(), for words that start as zeros.
template <typename Team>
KVLAB_HD void WriteBits(const Team& team, uint32_t* words, int first, uint32_t bits) {
  const uint64_t both = uint64_t{bits} << first % 32;
  if (bits != 0) team.Or(words + first / 32, static_cast<uint32_t>(both));
  if (both >> 32 != 0) team.Or(words + first / 32 + 1, static_cast<uint32_t>(both >> 32));
}

KVLAB_HD inline float ReadFp16(const uint32_t* words, int first) {
  return Fp16ToFloat(static_cast<uint16_t>(ReadBits(words, first, 16)));
}

// Describes how one group is packed: where its header's fields lie, and how its scale and codes
// convert to and from bits. PackLine() does the writing.
class GroupCode {
 public:
  KVLAB_HD GroupCode(const GroupFormat& format, int index)
      : format_(format), extent_(format.coding.groups[index]) {
    while (1 << index_bits_ < size()) ++index_bits_;
  }

  KVLAB_HD const GroupExtent& extent() const { return extent_; }
  KVLAB_HD int size() const { return extent_.end - extent_.begin; }
  KVLAB_HD int header_bits() const { return OutlierAt(format_.coding.outliers); }
  KVLAB_HD int bits() const { return header_bits() + size() * extent_.bits; }

  // Returns the bit of the header at which an outlier starts.
  KVLAB_HD int OutlierAt(int number) const {
    return format_.side_bits + number * (16 + index_bits_);
  }
  KVLAB_HD int OutlierIndex(const uint32_t* words, int first) const {
    return static_cast<int>(ReadBits(words, first + 16, index_bits_));
  }

  KVLAB_HD uint32_t Side(const GroupScales& scales) const {
    for (int i = 0; i < format_.scale_count; ++i) {
      if (format_.scales[i] == scales.scale) return i;
    }
    if (format_.scale_count > 0) return 0;
    const uint32_t zero = format_.kind == GroupScale::kRange ? FloatToFp16(scales.zero) : 0;
    return FloatToFp16(scales.scale * Divisor()) | zero << 16;
  }

  KVLAB_HD GroupScales Scales(const uint32_t* words, int header) const {
    const uint32_t side = ReadBits(words, header, format_.side_bits);
    if (format_.scale_count > 0) return {format_.scales[side]};
    return {Fp16ToFloat(static_cast<uint16_t>(side)) / Divisor(),
            Fp16ToFloat(static_cast<uint16_t>(side >> 16))};
  }

  // Returns the index of the level that `value`, which is already on the grid, stands for.
  KVLAB_HD uint32_t Code(float value, const GroupScales& scales) const {
    const int count = 1 << extent_.bits;
    const float level = scales.scale == 0 ? 0 : (value - scales.zero) / scales.scale;
    if (format_.levels != nullptr)
      return &NearestLevel(level, {0, format_.levels, count}) - format_.levels;
    const float code = NearestCode(level - Lowest(), 1, 0, static_cast<float>(count - 1));
    return IsFinite(code) ? static_cast<uint32_t>(code) : 0;
  }

  // Decodes one channel of kLanes consecutive tokens into their levels, before scaling. `lane` is
  // the first token's index in the tile. Bit t of planes[p] is bit p of token t's code.
  template <int kLanes>
  KVLAB_HD void Levels(const uint32_t* planes, int lane, float (&levels)[kLanes]) const {
    int codes[kLanes] = {};
    for (int plane = extent_.bits - 1; plane >= 0; --plane) {
      const uint32_t word = planes[plane] >> lane;
      for (int i = 0; i < kLanes; ++i) codes[i] = 2 * codes[i] + static_cast<int>(word >> i & 1);
    }
    if (const float* table = format_.levels) {
      for (int i = 0; i < kLanes; ++i) levels[i] = table[codes[i]];
    } else {
      const float lowest = Lowest();
      for (int i = 0; i < kLanes; ++i) levels[i] = static_cast<float>(codes[i]) + lowest;
    }
  }

 private:
  KVLAB_HD float Lowest() const {
    return format_.kind == GroupScale::kRange ? 0 : static_cast<float>(-(1 << (extent_.bits - 1)));
  }
  // The fp16 number that a group stores is its scale times this.
  KVLAB_HD float Divisor() const {
    if (format_.kind != GroupScale::kNorm) return 1;
    return sqrtf(static_cast<float>(size() - format_.coding.outliers));
  }

  const GroupFormat& format_;
  GroupExtent extent_;
  int index_bits_ = 0;
};

// Quantizes one token's vector, or one channel of a block, and writes its bits to `block`. `line`
// is that token's index in the block, or that channel's index. `shared` is the first bit after the
// block's tiles.
template <typename Team>
KVLAB_HD void PackLine(const Team& team, const HeadFormat& head, int line, float* values,
                       int64_t stride, uint32_t* block, int shared) {
  const GroupFormat& format = head.groups;
  const int tile_bits = 32 * head.tile_words;
  int start = line / kTileTokens * tile_bits;
  for (int index = 0; index < format.coding.group_count; ++index) {
    const GroupCode code(format, index);
    const int bits = code.extent().bits;
    const int header = format.by_channel ? shared + line * code.header_bits()
                                         : start + line % kTileTokens * code.header_bits();
    const Group group(values + code.extent().begin * stride, code.size(), stride,
                      format.coding.outliers);
    for (int i = 0, found = 0; found < format.coding.outliers && i < code.size(); ++i) {
      if (!group.IsOutlier(i)) continue;
      WriteBits(team, block, header + code.OutlierAt(found++),
                FloatToFp16(RoundToFp16(group[i])) | static_cast<uint32_t>(i) << 16);
    }
    const GroupScales scales = CodeGroup(format.coding, index, values, stride);
    WriteBits(team, block, header, code.Side(scales));
    for (int i = 0; i < code.size(); ++i) {
      const int first = format.by_channel
                            ? i / kTileTokens * tile_bits + 32 * line * bits + i % kTileTokens
                            : start + 32 * (code.header_bits() + i * bits) + line % kTileTokens;
      const uint32_t level = code.Code(group[i], scales);
      for (int plane = 0; plane < bits; ++plane)
        team.Or(block + first / 32 + plane, (level >> plane & 1) << first % 32);
    }
    start += 32 * code.bits();
  }
}

// Returns the bit of a block at which BalancedTile::Scale(i) is stored.
KVLAB_HD inline int BalanceAt(const HeadFormat& head, int block_tokens, int i) {
  if (!head.groups.by_channel) return block_tokens * head.tile_words + 16 * i;
  return (i / kTileTokens + 1) * 32 * head.tile_words - 16 * (kTileTokens - i % kTileTokens);
}

// Packs the tokens [begin, end) of a block. Their vectors are in `call.x`, which is overwritten.
// The range must be the whole block if the format is balanced or its groups lie along channels.
template <typename Team>
KVLAB_HD void Pack(const Team& team, const HeadFormat& head, const Balancing& call, int begin,
                   int end, uint32_t* block) {
  const int64_t stride = call.by_channel ? call.dim : 1;
  const int length = call.by_channel ? call.tokens : call.dim;
  const BalancedTile balance(call, 0);
  if (head.groups.balanced) {
    balance.Balance(team);
    for (int i = team.index; i < length; i += team.size)
      WriteBits(team, block, BalanceAt(head, call.tokens, i), FloatToFp16(balance.Scale(i)));
  }
  for (int line = begin + team.index; line < (call.by_channel ? call.dim : end);
       line += team.size) {
    float* values = call.x + int64_t{line} * (call.by_channel ? 1 : call.dim);
    for (int i = 0; head.groups.balanced && i < length; ++i) values[i * stride] /= balance.Scale(i);
    PackLine(team, head, line, values, stride, block, call.tokens * head.tile_words);
  }
  team.Wait();
}

// Decodes the columns [first, end) of kLanes tokens of a block, from `token` on, by calling
// `put(column, lane, value)`. For an outlier it calls `put` twice, and the second value is right.
template <int kLanes, typename Put>
KVLAB_HD void ReadByToken(const HeadFormat& head, const uint32_t* block, int block_tokens,
                          int token, int first, int end, const Put& put) {
  const GroupFormat& format = head.groups;
  const int lane = token % kTileTokens;
  const auto factor = [&](int j) {
    return format.gain * (format.balanced ? ReadFp16(block, BalanceAt(head, block_tokens, j)) : 1);
  };
  const uint32_t* words = block + int64_t{token / kTileTokens} * head.tile_words;
  for (int index = 0; index < format.coding.group_count; ++index) {
    const GroupCode code(format, index);
    const auto [begin, last, bits] = code.extent();
    const uint32_t* headers = words;
    words += code.bits();
    if (last <= first || begin >= end) continue;
    float scales[kLanes];
    float zeros[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const GroupScales own = code.Scales(headers, (lane + i) * code.header_bits());
      scales[i] = own.scale;
      zeros[i] = own.zero;
    }
    for (int j = begin > first ? begin : first; j < last && j < end; ++j) {
      float levels[kLanes];
      code.Levels(headers + code.header_bits() + int64_t{j - begin} * bits, lane, levels);
      const float by = factor(j);
      for (int i = 0; i < kLanes; ++i) put(j, i, (zeros[i] + levels[i] * scales[i]) * by);
    }
    for (int i = 0; i < kLanes * format.coding.outliers; ++i) {
      const int at = (lane + i % kLanes) * code.header_bits() + code.OutlierAt(i / kLanes);
      const int j = begin + code.OutlierIndex(headers, at);
      if (j >= first && j < end) put(j, i % kLanes, ReadFp16(headers, at) * factor(j));
    }
  }
}

// Works like ReadByToken(), for groups that lie along channels.
template <int kLanes, typename Put>
KVLAB_HD void ReadByChannel(const HeadFormat& head, const uint32_t* block, int block_tokens,
                            int token, int first, int end, const Put& put) {
  const GroupFormat& format = head.groups;
  const GroupCode code(format, 0);
  const uint32_t* tile = block + int64_t{token / kTileTokens} * head.tile_words;
  float factors[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    factors[i] = format.gain *
                 (format.balanced ? ReadFp16(block, BalanceAt(head, block_tokens, token + i)) : 1);
  }
  for (int j = first; j < end; ++j) {
    const int header = block_tokens * head.tile_words + j * code.header_bits();
    const GroupScales own = code.Scales(block, header);
    float levels[kLanes];
    code.Levels(tile + int64_t{j} * code.extent().bits, token % kTileTokens, levels);
    for (int i = 0; i < kLanes; ++i) put(j, i, (own.zero + levels[i] * own.scale) * factors[i]);
    for (int number = 0; number < format.coding.outliers; ++number) {
      const int at = header + code.OutlierAt(number);
      const int i = code.OutlierIndex(block, at) - token;
      if (i >= 0 && i < kLanes) put(j, i, ReadFp16(block, at) * factors[kLanes > 1 ? i : 0]);
    }
  }
}

}  // namespace kvlab::groups
