// Highway includes this header once per instruction set, so the include guard flips on each pass.
#if defined(KVLAB_COLUMN_READER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVLAB_COLUMN_READER_INL_H
#undef KVLAB_COLUMN_READER_INL_H
#else
#define KVLAB_COLUMN_READER_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "engine/backend/tile_coder.h"

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// ColumnReader decodes one head's tiles into [columns, kTileTokens], with the same results as
// ReadColumns(). It is several times faster for trellis codes, which are most of a cache.
#if HWY_TARGET <= HWY_AVX3 && HWY_ARCH_X86

// With AVX-512, each token takes a 32-bit SIMD lane, and one instruction looks up every lane's
// entry in a table of 16 numbers.
class ColumnReader {
 public:
  ColumnReader(const PackedPages& pages, int head) : pages_(pages), format_(pages.formats[head]) {
    const TrellisFormat& format = format_.trellis;
    if (format_.packing != Packing::kTrellis || !format.trellis) return;
    for (int width = 1; width < kWidestCode; ++width)
      wider_than_[width] =
          (width + 1 < kWidestCode ? format.planes[width + 1] : format_.tile_words) -
          format.planes[width];
    wider_than_[0] = format_.columns;
    for (int history = 0; history < 16; ++history) subsets_[history] = trellis::Subset(history);
    for (int width = 1; width <= kWidestLookedUp; ++width) {
      const int count = 1 << width;
      for (int i = 0; i < count; ++i) {
        levels_[width][count + i] = format.magnitudes[count + i];
        levels_[width][count - 1 - i] = -format.magnitudes[count + i];
      }
    }
  }

  const HeadFormat& format() const { return format_; }

  HWY_FLATTEN void Read(int64_t token, float* HWY_RESTRICT x) const {
    if (wider_than_[0] == 0) {
      return ReadColumns<kTileTokens>(
          pages_, format_, token, 0, format_.columns,
          [x](int j, int lane, float value) { x[j * kTileTokens + lane] = value; });
    }
    Progress progress{pages_.Block(format_, token), static_cast<int>(pages_.origin + token)};
    ReadWidths<kWidestCode>(progress, x);
  }

 private:
  static constexpr int kWidestLookedUp = 3;  // Wider columns compute their levels.
  static constexpr int kHalves = 2;
  using Words = hn::FixedTag<uint32_t, kTileTokens / kHalves>;
  using Floats = hn::Rebind<float, Words>;
  using Vector = hn::Vec<Words>;

  // The state that is carried from one column of a tile to the next while it is decoded.
  struct Progress {
    const uint32_t* tile;
    int position;
    Vector history[kHalves] = {};  // Bit 0 of each earlier column's code, the latest lowest.
    Vector flips[kHalves] = {};    // The lowest bit says whether the next column's sign is flipped.
  };

  template <int kWidth>
  HWY_INLINE void ReadWidths(Progress& progress, float* HWY_RESTRICT x) const {
    const Words d;
    for (int j = wider_than_[kWidth]; j < wider_than_[kWidth - 1];) {
      if (j % 32 == 0) {
        uint32_t flips[kTileTokens];
        for (int i = 0; i < kTileTokens; ++i)
          flips[i] = trellis::SignFlips(format_.trellis.signs, progress.position + i, j);
        progress.flips[0] = hn::LoadU(d, flips);
        progress.flips[1] = hn::LoadU(d, flips + kTileTokens / kHalves);
      }
      const int end = std::min(wider_than_[kWidth - 1], j / 32 * 32 + 32);
      ReadRun<kWidth>(j, end, progress, x);
      j = end;
    }
    if constexpr (kWidth > 1) ReadWidths<kWidth - 1>(progress, x);
  }

  // Decodes the columns [first, end), whose codes have kWidth bits. trellis::Read() is a simpler
  // version of this decoding, without SIMD.
  template <int kWidth>
  HWY_INLINE void ReadRun(int64_t first, int64_t end, Progress& progress,
                          float* HWY_RESTRICT x) const {
    const Words d;
    const Floats f;
    const uint32_t* planes[kWidth];
    for (int plane = 0; plane < kWidth; ++plane)
      planes[plane] = progress.tile + format_.trellis.planes[plane];
    const Vector subsets = hn::LoadU(d, subsets_);
    const auto table = hn::LoadU(f, levels_[kWidth <= kWidestLookedUp ? kWidth : 0]);
    const PackedColumn column = format_.trellis.columns[first];
    const Vector own_bits[kHalves] = {hn::Shl(hn::Set(d, 1), hn::Iota(d, 0)),
                                      hn::Shl(hn::Set(d, 1), hn::Iota(d, 16))};
    for (int64_t j = first; j < end; ++j) {
#pragma GCC unroll 2
      for (int half = 0; half < kHalves; ++half) {
        // Sets `bit` in the lanes whose token has a 1 in `plane`.
        const auto with = [&](Vector bits, int plane, uint32_t bit) HWY_ATTR {
          return hn::IfThenElse(hn::TestBit(hn::Set(d, planes[plane][j]), own_bits[half]),
                                hn::Or(bits, hn::Set(d, bit)), bits);
        };
        Vector& history = progress.history[half];
        history = with(hn::Add(history, history), 0, 1);
        // `history` needs no masking, because TableLookupLanes() reads only the lowest four bits of
        // each index here.
        Vector index = hn::TableLookupLanes(subsets, hn::Indices512<uint32_t>{history.raw});
#pragma GCC unroll 8
        for (int plane = 1; plane < kWidth; ++plane) index = with(index, plane, 2 << plane);
        auto level = hn::TableLookupLanes(table, hn::Indices512<float>{index.raw});
        if constexpr (kWidth > kWidestLookedUp) {
          const auto place = hn::ConvertTo(f, hn::BitCast(hn::RebindToSigned<Words>(), index));
          const auto u = hn::MulSub(hn::Add(place, hn::Set(f, 0.5F)),
                                    hn::Set(f, 1.0F / (1 << kWidth)), hn::Set(f, 1));
          level = hn::Div(hn::Mul(hn::Set(f, column.slope), u),
                          hn::Sub(hn::Set(f, 1), hn::Mul(hn::Mul(hn::Set(f, column.bend), u), u)));
        }
        Vector& flips = progress.flips[half];
        hn::Store(hn::Xor(level, hn::BitCast(f, hn::ShiftLeft<31>(flips))), f,
                  x + j * kTileTokens + half * kTileTokens / kHalves);
        flips = hn::ShiftRight<1>(flips);
      }
    }
  }

  const PackedPages& pages_;
  const HeadFormat& format_;
  // Entry w is the number of columns whose codes have more than w bits. All entries are 0 if the
  // format is not trellis-coded, and Read() then falls back on ReadColumns().
  int wider_than_[kWidestCode + 1] = {};
  uint32_t subsets_[16] = {};                   // trellis::Subset() of each history.
  float levels_[kWidestLookedUp + 1][16] = {};  // Each width's levels, in ascending order.
};

#else

// Without AVX-512 each token has a lane of 8 bits, and only codes of up to four bits are fast.
class ColumnReader {
 public:
  ColumnReader(const PackedPages& pages, int head) : pages_(pages), format_(pages.formats[head]) {
    std::fill_n(wider_than_, kWidest + 1, format_.columns);
    if (HWY_TARGET == HWY_SCALAR || format_.packing != Packing::kTrellis ||
        !format_.trellis.trellis)
      return;
    for (int width = 0; width <= kWidest; ++width)
      wider_than_[width] = format_.trellis.planes[width + 1] - format_.trellis.planes[width];
    for (int i = 1; i < 2 << kWidest; ++i) {
      const uint32_t bits = BitsOfFloat(format_.trellis.magnitudes[i]);
      for (int byte = 0; byte < 4; ++byte) bytes_[byte][i] = static_cast<uint8_t>(bits >> 8 * byte);
    }
  }

  const HeadFormat& format() const { return format_; }

  HWY_FLATTEN void Read(int64_t token, float* HWY_RESTRICT x) const {
    ReadColumns<kTileTokens>(
        pages_, format_, token, 0, wider_than_[kWidest],
        [x](int j, int lane, float value) { x[j * kTileTokens + lane] = value; });
#if HWY_TARGET != HWY_SCALAR
    if (wider_than_[kWidest] == format_.columns) return;
    for (int lane = 0; lane < kTileTokens; lane += kBytes) ReadNarrow(token, lane, x + lane);
#endif
  }

 private:
  // The widest code, in bits, that ReadNarrow() decodes. A column of w-bit trellis codes has 2^w
  // magnitudes, each with either sign. A byte shuffle looks up the magnitude in a table of 16
  // entries, so w is at most 4.
  static constexpr int kWidest = 4;

#if HWY_TARGET != HWY_SCALAR
  // A vector has one byte for each token. A level is an fp32 number, so it takes four lookups, one
  // for each of its bytes.
  using Bytes = hn::CappedTag<uint8_t, kTileTokens>;
  using Vector = hn::Vec<Bytes>;
  static constexpr int kBytes = hn::MaxLanes(Bytes());

  // Returns the token that byte i of a Vector stands for. ReadWidth() builds floats with ZipLower()
  // and ZipUpper(), which interleave within blocks of 16 bytes. This order makes those floats come
  // out in the order of their tokens.
  static constexpr int TokenOfByte(int i) { return i % 16 / 4 * (kBytes / 4) + i / 16 * 4 + i % 4; }

  // The state that is carried from one column of a tile to the next while it is decoded.
  struct Progress {
    // Gives each token 255 if its bit of `word` is set, and otherwise 0.
    HWY_INLINE Vector Spread(uint32_t word) const {
      const Vector copies = hn::BitCast(Bytes(), hn::Set(hn::Repartition<uint32_t, Bytes>(), word));
      return hn::VecFromMask(Bytes(), hn::TestBit(hn::TableLookupBytes(copies, own_byte), own_bit));
    }

    Vector own_byte;
    Vector own_bit;
    Vector earlier[3];  // Bit 0 of the codes of the three columns before, the latest first.
    const uint32_t* tile;
    const uint8_t* flips;  // [columns / 8, kBytes]: each token's SignFlips().
  };

  HWY_INLINE void ReadNarrow(int64_t token, int lane, float* x) const {
    const TrellisFormat& format = format_.trellis;
    const auto position = static_cast<int>(pages_.origin + token) + lane;
    const bool signs = format.signs;
    HWY_ALIGN uint8_t flips[kLargestPackedHead / 8][kBytes];
    HWY_ALIGN uint8_t own[2][kBytes];
    int tokens[kBytes];
#pragma GCC unroll 32
    for (int i = 0; i < kBytes; ++i) {
      tokens[i] = TokenOfByte(i);
      own[0][i] = static_cast<uint8_t>(TokenOfByte(i) / 8);
      own[1][i] = static_cast<uint8_t>(1 << TokenOfByte(i) % 8);
    }
    for (int first = 0; first < format_.columns; first += 32) {
      for (int i = 0; i < kBytes; ++i) {
        const uint32_t all = trellis::SignFlips(signs, position + tokens[i], first);
        for (int byte = 0; byte < 4; ++byte)
          flips[first / 8 + byte][i] = static_cast<uint8_t>(all >> 8 * byte);
      }
    }
    const Bytes d;
    Progress progress{hn::Add(hn::Load(d, own[0]), hn::Set(d, static_cast<uint8_t>(lane / 8))),
                      hn::Load(d, own[1]),
                      {},
                      pages_.Block(format_, token),
                      flips[0]};
    for (int back = 0; back < 3; ++back) {
      const int j = wider_than_[kWidest] - 1 - back;
      progress.earlier[back] = progress.Spread(j < 0 ? 0 : progress.tile[format.planes[0] + j]);
    }
    ReadWidth<4>(progress, x);
    ReadWidth<3>(progress, x);
    ReadWidth<2>(progress, x);
    ReadWidth<1>(progress, x);
  }

  // Decodes the columns whose codes have kWidth bits. trellis::Indices computes the same level
  // indices without SIMD, and is easier to read.
  template <int kWidth>
  HWY_INLINE void ReadWidth(Progress& progress, float* HWY_RESTRICT x) const {
    const Bytes d;
    const uint32_t* planes[kWidth];
    for (int plane = 0; plane < kWidth; ++plane)
      planes[plane] = progress.tile + format_.trellis.planes[plane];
    Vector tables[4];
    for (int byte = 0; byte < 4; ++byte)
      tables[byte] = hn::LoadDup128(d, bytes_[byte] + (1 << kWidth));
    Vector(&earlier)[3] = progress.earlier;
    const size_t end = wider_than_[kWidth - 1];
    for (size_t j = wider_than_[kWidth]; j < end; ++j) {
      const Vector latest = progress.Spread(planes[0][j]);
      Vector bits[kWidth + 1] = {earlier[1], hn::Xor(latest, hn::Xor(earlier[0], earlier[2]))};
      for (int plane = 1; plane < kWidth; ++plane)
        bits[plane + 1] = progress.Spread(planes[plane][j]);
      earlier[2] = earlier[1];
      earlier[1] = earlier[0];
      earlier[0] = latest;
      // Spread() turns a set bit into the byte 255, which acts as -1, so subtracting that byte adds
      // 1. If the level is negative, the index's bits are then inverted to give the index of the
      // level's magnitude.
      Vector index = hn::Zero(d);
      for (int bit = kWidth - 1; bit >= 0; --bit) index = hn::Sub(hn::Add(index, index), bits[bit]);
      index = hn::Xor(index, hn::AndNot(bits[kWidth], hn::Set(d, (1 << kWidth) - 1)));
      const hn::Repartition<uint16_t, Bytes> halves;
      const Vector flips = hn::BitCast(
          d, hn::ShiftLeftSame(hn::BitCast(halves, hn::Load(d, progress.flips + j / 8 * kBytes)),
                               static_cast<int>(7 - j % 8)));
      const Vector sign = hn::AndNot(hn::Xor(bits[kWidth], flips), hn::Set(d, 128));
      const auto byte = [&](int i) HWY_ATTR { return hn::TableLookupBytes(tables[i], index); };
      const Vector top = hn::Or(byte(3), sign);
      const auto store = [&](int quarter, auto low, auto high) HWY_ATTR {
        const hn::Repartition<float, Bytes> floats;
        const hn::Repartition<uint32_t, Bytes> words;
        float* out = x + j * kTileTokens + quarter * kBytes / 4;
        hn::Store(hn::BitCast(floats, hn::ZipLower(words, low, high)), floats, out);
        hn::Store(hn::BitCast(floats, hn::ZipUpper(words, low, high)), floats, out + kBytes / 4);
      };
      store(0, hn::ZipLower(halves, byte(0), byte(1)), hn::ZipLower(halves, byte(2), top));
      store(2, hn::ZipUpper(halves, byte(0), byte(1)), hn::ZipUpper(halves, byte(2), top));
    }
  }
#endif

  const PackedPages& pages_;
  const HeadFormat& format_;
  // Entry w is the number of columns whose codes have more than w bits. If the SIMD code does not
  // apply, every entry is the number of all columns, so that ReadColumns() decodes them all.
  int wider_than_[kWidest + 1];
  uint8_t bytes_[4][2 << kWidest] = {};  // The bytes of the format's `magnitudes`.
};

#endif

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
