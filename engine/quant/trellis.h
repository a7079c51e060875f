#pragma once

#include <cmath>
#include <cstdint>

#include "engine/quant/half.h"

// Trellis-coded quantization of vectors (rows) of roughly Gaussian values, to and from bytes. Each
// code's choice of levels depends on the codes before it, so a row's codes are chosen together, by
// the Viterbi algorithm. docs/reference/transform.md gives the format. Compile this without fused
// multiply-adds, or the backends will not agree bit for bit.
namespace kvlab {

// How one column, which is the same element of every row, is quantized.
struct PackedColumn {
  int width = 0;     // The number of bits in its code, from 1 to 8.
  float weight = 0;  // Multiplies its squared error in the sum that the encoder minimizes.
  // Its levels are slope * u / (1 - bend * u * u), for evenly spaced u between -1 and 1.
  float slope = 0;
  float bend = 0;
};

// How one KV head's vectors (rows) are stored. The pointers refer to the backend's device memory.
//
// A row's first byte says which of several fitted mean vectors was subtracted from it, and which of
// `scales` it was divided by. The codes follow as bit planes: first bit 0 of every code, then bit 1
// of those that have one, and so on.
struct RowFormat {
  int row_bytes = 0;
  int coded = 0;        // Only this many columns have a code. The others decode to 0.
  bool trellis = true;  // If unset, each value is rounded by itself.
  bool signs = true;    // If set, the values' signs are flipped pseudo-randomly for each token.
  const PackedColumn* columns = nullptr;  // [coded], from the most bits to the fewest.
  const float* scales = nullptr;          // [scale_count], in ascending order.
  int scale_count = 0;                    // It is a power of two.
};

// The arguments of Backend::PackRows() and Backend::UnpackRows().
struct PackedRows {
  RowFormat format;
  int64_t first_position = 0;  // The position of the first row's token, which seeds its sign flips.
  uint8_t* bytes = nullptr;    // [rows, format.row_bytes]
  int32_t* means = nullptr;    // [rows]: the index of the mean vector subtracted from each row.
  uint8_t* scratch = nullptr;  // [rows, format.coded]
};

namespace trellis {

inline constexpr int kStates = 8;

// Returns which subset of the levels a code selects from, where level i is in subset i % 4.
// `history` holds bit 0 of that code and of the three codes before it, with the latest as the
// lowest bit.
KVLAB_HD constexpr int Subset(int history) {
  return 2 * ((history ^ history >> 1 ^ history >> 3) & 1) + (history >> 2 & 1);
}

// Returns a pseudo-random 1 or -1 for one column of the token at `position`, or 1 if `signs` is
// unset. Without these flips, a repeated token would repeat its quantization error, and attention
// would not average it out.
KVLAB_HD inline float Sign(bool signs, int position, int column) {
  uint32_t hash = (static_cast<uint32_t>(position) * 32 + column / 32 + 1) * 0x9E3779B1U;
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  const uint32_t negative = (hash ^ hash >> 16) >> column % 32 & (signs ? 1 : 0);
  return 1 - 2 * static_cast<float>(static_cast<int>(negative));
}

// The quantization levels of one column. Trellis coding has twice as many levels as codes.
class Levels {
 public:
  KVLAB_HD Levels(const PackedColumn& column, bool trellis)
      : slope_(column.slope),
        bend_(column.bend),
        count_(static_cast<float>((trellis ? 2 : 1) << column.width)),
        step_(2 / count_) {}

  KVLAB_HD float At(float index) const {
    const float u = (index + 0.5F) * step_ - 1;
    return slope_ * u / (1 - bend_ * u * u);
  }

  // Inverts At(), giving an index that need not be whole or in range.
  KVLAB_HD float PlaceOf(float x) const {
    const float u = 2 * x / (slope_ + sqrtf(slope_ * slope_ + 4 * bend_ * x * x));
    return (u + 1) * (count_ / 2) - 0.5F;
  }

  // Considers every `subsets`-th level from level `subset` on, and returns which of those, counted
  // from 0, has its index nearest to `place`.
  KVLAB_HD float Nearest(float place, float subset, float subsets) const {
    constexpr float kRounder = 12582912.0F;  // Adding 1.5 * 2^23 rounds to a whole number.
    const float steps = (place - subset) / subsets;
    const float last = count_ / subsets - 1;
    const float above_zero = steps > 0 ? steps : 0;  // A NaN becomes 0 too.
    return ((above_zero < last ? above_zero : last) + kRounder) - kRounder;
  }

 private:
  float slope_;
  float bend_;
  float count_;
  float step_;
};

// The functions below work on kRows rows (tokens) at once, so that a compiler can vectorize across
// rows. `x` and `paths` are [format.coded, kRows], and `position` is that of the first token.

// Chooses for each row the entry of `format.scales` nearest to its root mean square, and writes the
// index to `scales`. Then divides the row by that scale, and multiplies it by Sign().
template <int kRows>
KVLAB_HD void Normalize(const RowFormat& format, int64_t position, float* __restrict__ x,
                        int* __restrict__ scales) {
  float squares[kRows] = {};
  for (int j = 0; j < format.coded; ++j) {
    for (int row = 0; row < kRows; ++row) squares[row] += x[j * kRows + row] * x[j * kRows + row];
  }
  float inverses[kRows];
  for (int row = 0; row < kRows; ++row) {
    int scale = 0;
    for (int step = format.scale_count / 2; step > 0; step /= 2) {
      const float edge = format.scales[scale + step - 1] * format.scales[scale + step];
      scale += squares[row] > edge * static_cast<float>(format.coded) ? step : 0;
    }
    scales[row] = scale;
    inverses[row] = 1 / format.scales[scale];
  }
  for (int j = 0; j < format.coded; ++j) {
    for (int row = 0; row < kRows; ++row)
      x[j * kRows + row] *= inverses[row] * Sign(format.signs, static_cast<int>(position) + row, j);
  }
}

// The forward half of the Viterbi algorithm, which finds each row's codes of least weighted squared
// error. A state is bit 0 of each of the latest three codes, so it has two possible predecessors.
// For each column and row, bit s of `paths` says which of them the cheapest path to state s comes
// from. `ends` gets each row's cheapest last state.
template <int kRows>
KVLAB_HD void FindPaths(const RowFormat& format, const float* __restrict__ x,
                        uint8_t* __restrict__ paths, int* __restrict__ ends) {
  float costs[kStates][kRows];
  for (int state = 0; state < kStates; ++state) {
    for (int row = 0; row < kRows; ++row) costs[state][row] = state == 0 ? 0 : INFINITY;
  }
  for (int j = 0; format.trellis && j < format.coded; ++j) {
    const Levels levels(format.columns[j], /*trellis=*/true);
    const float weight = format.columns[j].weight;
    for (int row = 0; row < kRows; ++row) {
      const float value = x[j * kRows + row];
      const float place = levels.PlaceOf(value);
      float errors[4];
      for (int subset = 0; subset < 4; ++subset) {
        const auto first = static_cast<float>(subset);
        const float miss = levels.At(4 * levels.Nearest(place, first, 4) + first) - value;
        errors[subset] = weight * miss * miss;
      }
      float next[kStates];
      int choices = 0;
      for (int state = 0; state < kStates; ++state) {
        const float zero = costs[state / 2][row] + errors[Subset(state)];
        const float one = costs[state / 2 + kStates / 2][row] + errors[Subset(state + kStates)];
        choices |= one < zero ? 1 << state : 0;
        next[state] = one < zero ? one : zero;
      }
      for (int state = 0; state < kStates; ++state) costs[state][row] = next[state];
      paths[j * kRows + row] = static_cast<uint8_t>(choices);
    }
  }
  for (int row = 0; row < kRows; ++row) {
    float least = costs[0][row];
    ends[row] = 0;
    for (int state = 1; state < kStates; ++state) {
      if (costs[state][row] < least) ends[row] = state;
      if (costs[state][row] < least) least = costs[state][row];
    }
  }
}

// The backward half of the Viterbi algorithm. It starts from each row's last state, in `states`,
// and replaces the choices that FindPaths() left in `paths` with the codes.
template <int kRows>
KVLAB_HD void FollowPaths(const RowFormat& format, const float* __restrict__ x,
                          uint8_t* __restrict__ paths, int* __restrict__ states) {
  const int on = format.trellis ? 1 : 0;  // A branch in the loop would not vectorize.
  const float subsets = format.trellis ? 4 : 1;
  for (int j = format.coded - 1; j >= 0; --j) {
    const Levels levels(format.columns[j], format.trellis);
    for (int row = 0; row < kRows; ++row) {
      const int history = states[row] + (paths[j * kRows + row] >> states[row] & 1) * kStates;
      const float steps = levels.Nearest(levels.PlaceOf(x[j * kRows + row]),
                                         static_cast<float>(on * Subset(history)), subsets);
      paths[j * kRows + row] = static_cast<uint8_t>(static_cast<int>(steps) << on | (history & on));
      states[row] = history >> 1;
    }
  }
}

// For each of kRows bytes, copies bit `from_bit` of from[row] to bit `to_bit` of to[row].
template <int kRows>
KVLAB_HD void CopyBits(const uint8_t* __restrict__ from, int from_bit, uint8_t* __restrict__ to,
                       int to_bit) {
  const auto from_mask = static_cast<uint8_t>(1 << from_bit);
  const auto to_mask = static_cast<uint8_t>(1 << to_bit);
  for (int row = 0; row < kRows; ++row) {
    const uint8_t flag = (from[row] & from_mask) == 0 ? 0 : to_mask;
    to[row] = (to[row] & ~to_mask) | flag;
  }
}

// Calls `visit(column, plane, bit)` for each bit of an encoded row after its first byte, in order.
// Bit number `bit` of the row holds bit number `plane` of that column's code.
template <typename Visit>
KVLAB_HD void ForEachBit(const RowFormat& format, const Visit& visit) {
  for (int plane = 0, bit = 8; plane < 8; ++plane) {
    for (int j = 0; j < format.coded && format.columns[j].width > plane; ++j)
      visit(j, plane, bit++);
  }
}

}  // namespace trellis

// Quantizes `count` rows, at most kRows, into `call.bytes` from row `first` on. `x` has their
// values as [format.coded, kRows], and is overwritten. `codes` is scratch of the same shape.
template <int kRows>
KVLAB_HD void PackSomeRows(const PackedRows& call, int64_t first, int count, float* x,
                           uint8_t* __restrict__ codes) {
  const RowFormat format = call.format;
  uint8_t* const bytes = call.bytes + first * format.row_bytes;
  int scales[kRows];
  int states[kRows];
  trellis::Normalize<kRows>(format, call.first_position + first, x, scales);
  trellis::FindPaths<kRows>(format, x, codes, states);
  trellis::FollowPaths<kRows>(format, x, codes, states);
  for (int row = 0; row < count; ++row)
    bytes[row * format.row_bytes] =
        static_cast<uint8_t>(call.means[first + row] * format.scale_count + scales[row]);
  uint8_t pending[kRows] = {};
  trellis::ForEachBit(format, [&](int j, int plane, int bit) {
    trellis::CopyBits<kRows>(codes + j * kRows, plane, pending, bit % 8);
    for (int row = 0; bit % 8 == 7 && row < count; ++row)
      bytes[row * format.row_bytes + bit / 8] = pending[row];
  });
}

// The inverse of PackSomeRows(). It dequantizes the rows into `x`, and writes to `call.means` the
// index of the mean vector that the caller must add back to each.
template <int kRows>
KVLAB_HD void UnpackSomeRows(const PackedRows& call, int64_t first, int count,
                             float* __restrict__ x, uint8_t* __restrict__ codes) {
  const RowFormat format = call.format;
  const uint8_t* const bytes = call.bytes + first * format.row_bytes;
  float scales[kRows] = {};
  for (int row = 0; row < count; ++row) {
    call.means[first + row] = bytes[row * format.row_bytes] / format.scale_count;
    scales[row] = format.scales[bytes[row * format.row_bytes] % format.scale_count];
  }
  for (int i = 0; i < format.coded * kRows; ++i) codes[i] = 0;
  uint8_t pending[kRows] = {};
  trellis::ForEachBit(format, [&](int j, int plane, int bit) {
    for (int row = 0; bit % 8 == 0 && row < count; ++row)
      pending[row] = bytes[row * format.row_bytes + bit / 8];
    trellis::CopyBits<kRows>(pending, bit % 8, codes + j * kRows, plane);
  });
  int histories[kRows] = {};
  const int on = format.trellis ? 1 : 0;
  const auto position = static_cast<int>(call.first_position + first);
  for (int j = 0; j < format.coded; ++j) {
    const trellis::Levels levels(format.columns[j], format.trellis);
    for (int row = 0; row < kRows; ++row) {
      const int code = codes[j * kRows + row];
      histories[row] = (2 * histories[row] + (code & 1)) & 15;
      const int index = (code >> on << 2 * on) + on * trellis::Subset(histories[row]);
      x[j * kRows + row] = levels.At(static_cast<float>(index)) * scales[row] *
                           trellis::Sign(format.signs, position + row, j);
    }
  }
}

// These encode and decode row `row` of `call.bytes`. `x` holds its values, `size` of them.
KVLAB_HD inline void PackRow(const PackedRows& call, int64_t row, float* x) {
  PackSomeRows<1>(call, row, 1, x, call.scratch + row * call.format.coded);
}

KVLAB_HD inline void UnpackRow(const PackedRows& call, int64_t row, int size, float* x) {
  UnpackSomeRows<1>(call, row, 1, x, call.scratch + row * call.format.coded);
  for (int j = call.format.coded; j < size; ++j) x[j] = 0;
}

}  // namespace kvlab
