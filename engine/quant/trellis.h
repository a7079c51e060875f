#pragma once

#include <cmath>
#include <cstdint>

#include "engine/quant/packed_format.h"

// Trellis-coded quantization of vectors (rows) of roughly Gaussian values, to and from bits. Each
// code's choice of levels depends on the codes before it, so a row's codes are chosen together, by
// the Viterbi algorithm. docs/reference/transform.md gives the format. Compile this without fused
// multiply-adds, or the backends will not agree bit for bit.
namespace kvlab::trellis {

// KVLAB_OVER_ROWS keeps a loop over a few rows whole, because GCC would unroll it and then fail to
// vectorize it. KVLAB_LOAD_AHEAD unrolls a loop on a GPU, so that its loads can start together.
#ifdef __CUDACC__
#define KVLAB_OVER_ROWS
#define KVLAB_LOAD_AHEAD _Pragma("unroll 8")
#else
#define KVLAB_OVER_ROWS _Pragma("GCC unroll 1")
#define KVLAB_LOAD_AHEAD
#endif

inline constexpr int kStates = 8;

// The levels are dealt into four subsets, with level i in subset i % 4. This returns the subset
// from which a code selects its level. `history` holds bit 0 of that code and of the three codes
// before it, with the latest as the lowest bit.
KVLAB_HD constexpr int Subset(int history) {
  return 2 * ((history ^ history >> 1 ^ history >> 3) & 1) + (history >> 2 & 1);
}

// Returns a pseudo-random bit for each of the 32 columns from `column` / 32 * 32 on, which says
// whether the token at `position` has its sign flipped there. Without these flips, a repeated token
// would repeat its quantization error, and attention would not average it out.
KVLAB_HD inline uint32_t SignFlips(bool signs, int position, int column) {
  uint32_t hash = (static_cast<uint32_t>(position) * 32 + column / 32 + 1) * 0x9E3779B1U;
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return (hash ^ hash >> 16) & (signs ? ~0U : 0);
}

KVLAB_HD inline float Flipped(float x, uint32_t flips, int column) {
  return FloatOfBits(BitsOfFloat(x) ^ (flips >> column % 32 << 31));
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

// The encoder finds the errors of this many columns at a time, in all four subsets.
inline constexpr int kColumnsAtOnce = 16;
inline constexpr int kErrorLines = 4 * kColumnsAtOnce;

// Quantizes the vectors (rows) of Team::kWidth tokens. A Team is the set of threads that do this
// together. The arrays are [columns, Team::kWidth], and a thread works on Team::kLanes rows at
// once, so that a compiler can vectorize across rows.
//
// On a GPU, several threads work on the same row. In steps that treat each column independently,
// they divide the columns among themselves. One of them, the leader, does the steps that must go
// through the columns in order.
template <typename Team>
class Encoder {
 public:
  // `position` is that of the first token.
  KVLAB_HD Encoder(const Team& team, const HeadFormat& head, int64_t position)
      : team_(team),
        format_(head.trellis),
        columns_(head.columns),
        row_(team.index % kShares * kRows),
        part_(team.index / kShares),
        parts_(team.size / kShares),
        position_(static_cast<int>(position) + row_) {}

  // Quantizes `x`, and writes the bits of the tokens in the mask `live` to `tile`. The first token
  // is token number `lane` of the tile. `means` has the index of the mean that was subtracted from
  // each vector. `x` is overwritten. `codes` is scratch of the shape of `x`, and `errors` is
  // scratch of kErrorLines columns. `codes` must be aligned to 16 bytes.
  KVLAB_HD void Pack(int lane, uint32_t live, const int* means, float* x, int* codes, float* errors,
                     uint32_t* tile) const {
    if (leads()) {
      int scales[kRows];
      ChooseScales(x + row_, scales);
      for (int i = 0; i < kRows; ++i) {
        errors[row_ + i] = 1 / format_.scales[scales[i]];
        if ((live >> (row_ + i) & 1) == 0) continue;
        reinterpret_cast<uint8_t*>(tile)[lane + row_ + i] =
            static_cast<uint8_t>(means[row_ + i] << format_.scale_bits | scales[i]);
      }
    }
    team_.Wait();
    Normalize(errors + row_, x + row_);
    if (format_.trellis) FindPaths(x + row_, errors + row_, codes + row_);
    ChooseCodes(x + row_, codes + row_);
    WritePlanes(codes, lane, live, tile);
  }

 private:
  static constexpr int kWidth = Team::kWidth;
  static constexpr int kRows = Team::kLanes;
  static constexpr int kShares = kWidth / kRows;
  using Costs = float[kStates][kRows];

  KVLAB_HD bool leads() const { return part_ == 0; }

  // Sets scales[row] to the index of the entry of `format_.scales` that is nearest, on a log scale,
  // to the root mean square of that row (one token's vector).
  KVLAB_HD void ChooseScales(const float* __restrict__ x, int* __restrict__ scales) const {
    float squares[kRows] = {};
    KVLAB_LOAD_AHEAD
    for (int j = 0; j < columns_; ++j) {
      for (int row = 0; row < kRows; ++row)
        squares[row] += x[j * kWidth + row] * x[j * kWidth + row];
    }
    for (int row = 0; row < kRows; ++row) {
      int scale = 0;
      for (int step = (1 << format_.scale_bits) / 2; step > 0; step /= 2) {
        const float edge = format_.scales[scale + step - 1] * format_.scales[scale + step];
        scale += squares[row] > edge * static_cast<float>(columns_) ? step : 0;
      }
      scales[row] = scale;
    }
  }

  // Multiplies each row by its factor, and flips the signs that SignFlips() selects.
  KVLAB_HD void Normalize(const float* __restrict__ factors, float* __restrict__ x) const {
    for (int j = part_; j < columns_; j += parts_) {
      for (int row = 0; row < kRows; ++row) {
        const uint32_t flips = SignFlips(format_.signs, position_ + row, j);
        x[j * kWidth + row] = Flipped(x[j * kWidth + row] * factors[row], flips, j);
      }
    }
    team_.Wait();
  }

  // The Viterbi algorithm, which finds each row's path of least weighted squared error. It leaves
  // in `paths` each column's history, as Subset() takes it.
  KVLAB_HD void FindPaths(const float* x, float* errors, int* paths) const {
    Costs costs;
    for (int state = 0; state < kStates; ++state) {
      for (int row = 0; row < kRows; ++row) costs[state][row] = state == 0 ? 0 : INFINITY;
    }
    for (int first = 0; first < columns_; first += kColumnsAtOnce) {
      const int count = columns_ - first < kColumnsAtOnce ? columns_ - first : kColumnsAtOnce;
      for (int i = part_; i < count; i += parts_)
        FindErrors(format_.columns[first + i], &x[(first + i) * kWidth], &errors[4 * i * kWidth]);
      team_.Wait();
      if (leads()) ExtendPaths(count, errors, costs, &paths[first * kWidth]);
      team_.Wait();
    }
    if (leads()) FollowPaths(costs, paths);
    team_.Wait();
  }

  // For each token's value `x[row]` in one column, finds the nearest level in each of the four
  // subsets, and writes that level's weighted squared error to errors[subset * kWidth + row].
  KVLAB_HD static void FindErrors(const PackedColumn& column, const float* __restrict__ x,
                                  float* __restrict__ errors) {
    const Levels levels(column, /*trellis=*/true);
    const float weight = column.weight;
    KVLAB_OVER_ROWS
    for (int row = 0; row < kRows; ++row) {
      const float place = levels.PlaceOf(x[row]);
      for (int subset = 0; subset < 4; ++subset) {
        const auto first = static_cast<float>(subset);
        const float miss = levels.At(4 * levels.Nearest(place, first, 4) + first) - x[row];
        errors[subset * kWidth + row] = weight * miss * miss;
      }
    }
  }

  // Extends the cheapest path to each state by `count` columns. A state is bit 0 of each of the
  // latest three codes, so it has two possible predecessors. For each column and row, bit s of
  // `paths` says which of them the path to state s comes from.
  KVLAB_HD static void ExtendPaths(int count, const float* __restrict__ errors, Costs& costs,
                                   int* __restrict__ paths) {
    KVLAB_LOAD_AHEAD
    for (int j = 0; j < count; ++j) {
      KVLAB_OVER_ROWS
      for (int row = 0; row < kRows; ++row) {
        const auto error = [&](int history) {
          return errors[(4 * j + Subset(history)) * kWidth + row];
        };
        float next[kStates];
        int choices = 0;
        for (int state = 0; state < kStates; ++state) {
          const float zero = costs[state / 2][row] + error(state);
          const float one = costs[state / 2 + kStates / 2][row] + error(state + kStates);
          choices |= one < zero ? 1 << state : 0;
          next[state] = one < zero ? one : zero;
        }
        for (int state = 0; state < kStates; ++state) costs[state][row] = next[state];
        paths[j * kWidth + row] = choices;
      }
    }
  }

  // Goes back from each row's cheapest last state, and replaces ExtendPaths()'s choices with the
  // histories on that path.
  KVLAB_HD void FollowPaths(const Costs& costs, int* __restrict__ paths) const {
    int states[kRows] = {};
    for (int row = 0; row < kRows; ++row) {
      float least = costs[0][row];
      for (int state = 1; state < kStates; ++state) {
        if (costs[state][row] < least) states[row] = state;
        if (costs[state][row] < least) least = costs[state][row];
      }
    }
    KVLAB_LOAD_AHEAD
    for (int j = columns_ - 1; j >= 0; --j) {
      KVLAB_OVER_ROWS
      for (int row = 0; row < kRows; ++row) {
        int& path = paths[j * kWidth + row];
        path = states[row] + (path >> states[row] & 1) * kStates;
        states[row] = path >> 1;
      }
    }
  }

  // Replaces each history in `codes` with the code of the nearest level in that history's subset.
  // Without a trellis, it takes the nearest of all the levels.
  KVLAB_HD void ChooseCodes(const float* __restrict__ x, int* __restrict__ codes) const {
    const int on = format_.trellis ? 1 : 0;  // A branch in the loop would not vectorize.
    const float subsets = format_.trellis ? 4 : 1;
    for (int j = part_; j < columns_; j += parts_) {
      const Levels levels(format_.columns[j], format_.trellis);
      KVLAB_OVER_ROWS
      for (int row = 0; row < kRows; ++row) {
        const int history = codes[j * kWidth + row] & -on;
        const float steps = levels.Nearest(levels.PlaceOf(x[j * kWidth + row]),
                                           static_cast<float>(Subset(history)), subsets);
        codes[j * kWidth + row] = static_cast<int>(steps) << on | (history & 1);
      }
    }
    team_.Wait();
  }

  KVLAB_HD void WritePlanes(const int* codes, int lane, uint32_t live, uint32_t* tile) const {
    for (int j = team_.index; j < columns_; j += team_.size) {
      const auto* column =
          static_cast<const int*>(__builtin_assume_aligned(&codes[j * kWidth], 16));
      int own[kWidth];
      for (int row = 0; row < kWidth; ++row) own[row] = column[row];
      for (int plane = 0; plane < format_.columns[j].width; ++plane) {
        uint32_t word = 0;
        KVLAB_OVER_ROWS
        for (int row = 0; row < kWidth; ++row)
          word |= static_cast<uint32_t>(own[row] >> plane & 1) << row;
        team_.Or(&tile[format_.planes[plane] + j], (word & live) << lane);
      }
    }
    team_.Wait();
  }

  const Team& team_;
  const TrellisFormat& format_;
  int columns_;
  int row_;    // The first of this thread's rows.
  int part_;   // Its number among the threads that have the same rows.
  int parts_;  // How many of those there are.
  int position_;
};

// For token `lane` of a tile, these return the index of the mean that was subtracted from its
// vector, and the scale that its levels are multiplied by.
KVLAB_HD inline int MeanOf(const TrellisFormat& format, const uint32_t* tile, int lane) {
  return reinterpret_cast<const uint8_t*>(tile)[lane] >> format.scale_bits;
}
KVLAB_HD inline float ScaleOf(const TrellisFormat& format, const uint32_t* tile, int lane) {
  return format
      .scales[reinterpret_cast<const uint8_t*>(tile)[lane] & ((1 << format.scale_bits) - 1)];
}

// Gives the index of each token's level in one column of a tile. Bit t of Plane(b) is bit b of the
// index for token t.
class Indices {
 public:
  KVLAB_HD Indices(const TrellisFormat& format, const uint32_t* tile, int column)
      : planes_(format.planes),
        words_(tile + column),
        extra_(format.trellis ? 1 : 0),
        bits_(format.columns[column].width + extra_) {
    // This is Subset() for 32 tokens at once.
    const auto earlier = [&](int back) { return column >= back ? words_[planes_[0] - back] : 0; };
    subset_low_ = earlier(2);
    subset_high_ = earlier(0) ^ earlier(1) ^ earlier(3);
  }

  KVLAB_HD int bits() const { return bits_; }
  // An index's top bit is set if its level is positive. The levels are symmetric about 0, so
  // inverting all the bits of an index negates its level.
  KVLAB_HD uint32_t Plane(int bit) const {
    if (bit < 2 * extra_) return bit == 0 ? subset_low_ : subset_high_;
    return words_[planes_[bit - extra_]];
  }

 private:
  const int* planes_;
  const uint32_t* words_;
  int extra_;
  int bits_;
  uint32_t subset_low_;
  uint32_t subset_high_;
};

// Decodes the columns [first, end) of kRows consecutive tokens, and calls `put(column, row, level)`
// for each, with `row` counted from 0. The first of these tokens has the index `lane` in the tile,
// and `position` in the sequence. The levels are not yet multiplied by ScaleOf().
template <int kRows, typename Put>
KVLAB_HD void Read(const TrellisFormat& format, const uint32_t* tile, int64_t position, int lane,
                   int first, int end, const Put& put) {
  uint32_t flips[kRows] = {};
  for (int j = first; j < end; ++j) {
    if (j == first || j % 32 == 0) {
      for (int row = 0; row < kRows; ++row)
        flips[row] = SignFlips(format.signs, static_cast<int>(position) + row, j);
    }
    const Indices planes(format, tile, j);
    int indices[kRows] = {};
    for (int bit = planes.bits() - 1; bit >= 0; --bit) {
      const uint32_t word = planes.Plane(bit) >> lane;
      for (int row = 0; row < kRows; ++row)
        indices[row] = 2 * indices[row] + static_cast<int>(word >> row & 1);
    }
    const Levels levels(format.columns[j], format.trellis);
    KVLAB_OVER_ROWS
    for (int row = 0; row < kRows; ++row)
      put(j, row, Flipped(levels.At(static_cast<float>(indices[row])), flips[row], j));
  }
}

}  // namespace kvlab::trellis
