#pragma once

#include <cstdint>

#include "engine/quant/coding.h"
#include "engine/quant/half.h"

// Describes how a packed cache lays out its bits. docs/reference/library.md explains the layout.
// All pointers here refer to the backend's device memory.
namespace kvlab {

// A tile holds one KV head's vectors for this many consecutive tokens. Its codes are stored as bit
// planes: a 32-bit word holds one bit of one code for all the tokens, with token t in bit t.
inline constexpr int kTileTokens = 32;
inline constexpr int kMostMeans = 32;
inline constexpr int kWidestCode = 8;

enum class Packing { kFp16, kBf16, kTrellis, kGroups };

// How the trellis grid codes one column. A column is one coordinate of all the tokens' vectors,
// after any transform.
struct PackedColumn {
  int width = 0;     // The number of bits in its code, from 1 to 8.
  float weight = 0;  // Multiplies its squared error in the sum that the encoder minimizes.
  // Its levels are slope * u / (1 - bend * u * u), for evenly spaced u between -1 and 1.
  float slope = 0;
  float bend = 0;
};

// A tile on the trellis grid starts with a byte for each token. It says which fitted mean vector
// was subtracted from the token's vector, and which of `scales` the remainder was divided by.
struct TrellisFormat {
  bool trellis = true;  // If unset, each value is rounded by itself.
  bool signs = true;    // If set, the values' signs are flipped pseudo-randomly for each token.
  const PackedColumn* columns = nullptr;  // From the most bits to the fewest.
  const float* scales = nullptr;          // [1 << scale_bits], in ascending order.
  int scale_bits = 0;
  int planes[kWidestCode] = {};  // Word planes[p] + j of a tile holds bit p of column j's codes.
  // The positive levels, in ascending order. A column with n of them has magnitudes[n .. 2n - 1].
  const float* magnitudes = nullptr;
};

// The format of every grid but the trellis. Values are quantized in groups, and each group has a
// header that holds its scale, any zero point and its outliers.
struct GroupFormat {
  Coding coding;
  bool by_channel = false;  // If set, a group is one column in all the tokens of a block.
  bool balanced = false;    // If set, a block also has the scales that BalancedTile finds.
  GroupScale kind = GroupScale::kStep;
  int side_bits = 0;              // The bits of a header that hold the scale and any zero point.
  const float* levels = nullptr;  // If null, the levels are consecutive integers.
  const float* scales = nullptr;  // [scale_count]. If there are any, a header indexes them.
  int scale_count = 0;
  float gain = 1;
};

// How one KV head's keys or values are packed. The encoder takes these steps, if they apply: it
// undoes RoPE, subtracts the nearest mean, multiplies by `forth`, and quantizes the columns.
struct HeadFormat {
  Packing packing = Packing::kFp16;
  int dim = 0;
  int columns = 0;     // How many columns are stored. The others decode to 0.
  int tile_words = 0;  // A tile's size in 32-bit words, which equals its bits per token.
  int64_t offset = 0;  // The word of a block at which this head's tiles start.
  TrellisFormat trellis;
  GroupFormat groups;

  // `forth` transforms a vector, minus any mean, into the columns that are quantized, and `back`
  // transforms the decoded columns back. Each is [dim, dim], or null for the identity.
  const float* forth = nullptr;
  const float* back = nullptr;
  int mean_count = 0;
  const float* means = nullptr;  // [mean_count, dim]. For keys they are before RoPE.
  // These find the mean nearest to a vector x, which for a key is taken before RoPE. It is the mean
  // i with the largest dot(row i of `choosers`, x) + offsets[i].
  const float* choosers = nullptr;
  const float* offsets = nullptr;
  int pairs = 0;                       // The pairs of channels that RoPE rotates, or 0 for values.
  const float* frequencies = nullptr;  // [pairs]
  bool before_rope = false;
};

// A view of one layer's packed keys or values, which lie in separately allocated pages. A page
// holds whole blocks, which are runs of tokens that are quantized together. For each head in turn,
// a block holds that head's tiles and then any scales that those tiles share.
struct PackedPages {
  // Returns the words of one head in the block that holds `token`.
  KVLAB_HD uint32_t* Block(const HeadFormat& format, int64_t token) const {
    const auto index = static_cast<uint32_t>(token);  // A GPU divides 64-bit numbers slowly.
    return pages[index / page_tokens] + index % page_tokens / block * block_words + format.offset;
  }
  KVLAB_HD uint32_t* Tile(const HeadFormat& format, int64_t token) const {
    return Block(format, token) +
           int64_t{static_cast<int>(token) % block / kTileTokens} * format.tile_words;
  }

  double Bytes(int64_t tokens) const {
    return static_cast<double>(tokens * block_words * int64_t{sizeof(uint32_t)}) / block;
  }

  const HeadFormat* formats = nullptr;  // [heads]
  int heads = 0;
  int dim = 0;
  int block = kTileTokens;  // The tokens in a block, which is a whole number of tiles.
  bool grouped = false;     // Whether the formats are Packing::kGroups.
  int64_t block_words = 0;
  uint32_t* const* pages = nullptr;  // The pages' addresses. Unused pages need not exist.
  int page_tokens = 0;
  int64_t origin = 0;  // The position of token 0 in its sequence.
};

}  // namespace kvlab
