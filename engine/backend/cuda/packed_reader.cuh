#pragma once

#include "engine/backend/cuda/packed_chunks.cuh"

// Decodes a packed tile to bf16, 32 columns (a chunk) at a time. On the trellis grid, each lane
// decodes one column for all 32 tokens, so that each bitwise instruction works on several tokens at
// once.
namespace kvlab::cuda::packed {

// One format's positive levels in bf16, in shared memory.
struct LevelTables {
  // Columns of up to this many bits have at most eight magnitudes, which fit in four registers.
  static constexpr int kWidestNarrow = 3;

  // The whole thread block must call this, and then __syncthreads() before it reads the tables.
  __device__ void Fill(const float* levels) {
    if (levels == nullptr) return;
    for (int i = threadIdx.x; i < 2 << kWidestCode; i += blockDim.x)
      magnitudes[i] = FromFloat<Bf16>(levels[i]);
    if (threadIdx.x >= 8 * (kWidestNarrow + 1)) return;
    const int width = threadIdx.x / 8;
    const int index = threadIdx.x % 8;
    const Bf16 level =
        FromFloat<Bf16>(width == 0 ? 0 : levels[(1 << width) + index % (1 << width)]);
    auto* bytes = reinterpret_cast<uint8_t*>(&narrow[width]);
    bytes[index] = level.bits & 255;
    bytes[8 + index] = level.bits >> 8;
  }

  // narrow[w] holds the magnitudes (positive levels) for columns of w-bit codes, in bf16: eight low
  // bytes and then eight high bytes. If there are fewer than eight magnitudes, they are repeated to
  // fill the table, so that the higher bits of an index do not matter.
  Pack<uint32_t, 4> narrow[kWidestNarrow + 1];
  Bf16 magnitudes[2 << kWidestCode];  // As in TrellisFormat.
};

// Locates a chunk, which starts at column `first` of `tile`. `token` is the index of the tile's
// first token in the PackedPages.
struct ChunkPlace {
  const uint32_t* tile;
  int token;
  int first;
};

__device__ inline uint32_t RotateLeft(uint32_t x, int count) {
  return __funnelshift_l(x, x, count);
}

// Lane i passes row i of a 32 x 32 matrix of bits, and gets column i.
__device__ inline uint32_t TransposeBits(uint32_t row) {
  const int lane = OwnLane();
  row = SelectBytes(row, __shfl_xor_sync(kAllLanes, row, 16), (lane & 16) != 0 ? 0x3276 : 0x5410);
  row = SelectBytes(row, __shfl_xor_sync(kAllLanes, row, 8), (lane & 8) != 0 ? 0x3715 : 0x6240);
  uint32_t mask = 0x0f0f0f0f;
#pragma unroll
  for (int gap = 4; gap > 0; gap /= 2, mask ^= mask << gap) {
    const bool upper = (lane & gap) != 0;
    const uint32_t other = RotateLeft(__shfl_xor_sync(kAllLanes, row, gap), upper ? -gap : gap);
    const uint32_t kept = upper ? ~mask : mask;
    row = (row & kept) | (other & ~kept);
  }
  return row;
}

// Reorders the sign bits of 32 tokens. Bit k + 4n + 16h moves to bit k + 4h + 8n, where k and n run
// from 0 to 3 and h is 0 or 1.
__device__ inline uint32_t SpreadSigns(uint32_t signs) {
  signs = SelectBytes(signs, 0, 0x3120);
  const uint32_t differing = (signs ^ signs >> 4) & 0x00f000f0;
  return signs ^ differing ^ differing << 4;
}

// Decodes one KV head's keys or values. The whole warp must call its methods.
class ChunkReader {
 public:
  __device__ ChunkReader(const PackedPages& pages, const HeadFormat& format,
                         const LevelTables& tables, Chunk& chunk)
      : pages_(pages), format_(format), tables_(tables), chunk_(chunk) {}

  // For i = `begin`, `begin + step` and so on below `end`, decodes the chunk at `place_of(i)` and
  // calls `use(i)`. Columns that are not stored become 0. Levels on the trellis grid are not yet
  // multiplied by their tokens' scales.
  template <typename PlaceOf, typename Use>
  __device__ void ForEach(int begin, int end, int step, const PlaceOf& place_of, const Use& use) {
    int i = begin;
    const bool is_trellis = format_.packing == Packing::kTrellis;
    const NarrowPlanes planes(format_);
    // This loop takes the chunks that DecodeNarrow() cannot, such as those with a column of more
    // than 3 bits. Columns are sorted from the most bits to the fewest, so those chunks come first.
    for (; i < end && place_of(i).first < planes.first_narrow; i += step) {
      __syncwarp();
      is_trellis ? DecodeWide(place_of(i)) : DecodeAny(place_of(i));
      __syncwarp();
      use(i);
    }
    if (i >= end) return;
    const bool flips = format_.trellis.signs;
    // Each chunk's words are loaded while the previous chunk is decoded.
    for (Words words = planes.Load(place_of(i)); i < end; i += step) {
      const Words own = words;
      if (i + step < end) words = planes.Load(place_of(i + step));
      const ChunkPlace place = place_of(i);
      DecodeNarrow(own, planes.Width(place.first + OwnLane()), Flips(flips, place));
      use(i);
    }
  }

 private:
  struct Words {
    uint32_t lowest[4];  // Bit 0 of the codes of this lane's column, and of the three before it.
    uint32_t higher[2];  // Bits 1 and 2 of its own codes.
  };

  // Finds and loads a tile's bit planes for DecodeNarrow(), which decodes the trellis columns whose
  // codes have at most three bits.
  struct NarrowPlanes {
    __device__ explicit NarrowPlanes(const HeadFormat& format) {
      const int* planes = format.trellis.planes;
#pragma unroll
      for (int bit = 0; bit < 4; ++bit) starts[bit] = planes[bit];
      const bool has_any = format.packing == Packing::kTrellis && format.trellis.trellis;
      first_narrow = has_any ? planes[4] - planes[3] : INT32_MAX;
    }

    __device__ bool Has(int bit, int column) const {
      return starts[bit] + column < starts[bit + 1];
    }
    __device__ int Width(int column) const {
      return Has(0, column) + Has(1, column) + Has(2, column);
    }

    __device__ Words Load(const ChunkPlace& place) const {
      const int column = place.first + OwnLane();
      const uint32_t* words = place.tile + column;
      Words loaded;
#pragma unroll
      for (int back = 0; back < 4; ++back)
        loaded.lowest[back] = Has(0, column) && column >= back ? (words + starts[0])[-back] : 0;
#pragma unroll
      for (int bit = 1; bit < 3; ++bit)
        loaded.higher[bit - 1] = Has(bit, column) ? words[starts[bit]] : 0;
      return loaded;
    }

    int starts[4];     // TrellisFormat::planes. Each plane ends where the next starts.
    int first_narrow;  // The first column that DecodeNarrow() can take.
  };

  // Returns trellis::SignFlips() for this lane's column, with token t in bit t.
  __device__ uint32_t Flips(bool flips, const ChunkPlace& place) const {
    const int position = static_cast<int>(pages_.origin) + place.token + OwnLane();
    return TransposeBits(trellis::SignFlips(flips, position, place.first));
  }

  __device__ void DecodeAny(const ChunkPlace& place) {
    const int first = place.first;
    const int end = min(first + kChunk, format_.columns);
    ReadColumns<1>(pages_, format_, place.token + OwnLane(), first, end,
                   [&](int j, int /*lane*/, float value) { chunk_.Put(j - first, value); });
    for (int j = end; j < first + kChunk; ++j) chunk_.Put(j - first, 0);
  }

  // Decodes a chunk on the trellis grid that DecodeNarrow() cannot take. It looks up each level's
  // magnitude in a table in shared memory.
  __device__ void DecodeWide(const ChunkPlace& place) {
    const int column = place.first + OwnLane();
    const Bf16* magnitudes = tables_.magnitudes;
    uint32_t signs = Flips(format_.trellis.signs, place);
    // Byte i of indices[k] is the index of the magnitude of token k + 8i.
    uint32_t indices[8] = {};
    if (column < format_.columns) {
      const trellis::Indices planes(format_.trellis, place.tile, column);
      const int bits = planes.bits() - 1;
      const uint32_t negative = ~planes.Plane(bits);
      signs ^= negative;
      magnitudes += 1 << bits;
      for (int bit = 0; bit < bits; ++bit) {
        const uint32_t plane = RotateLeft(planes.Plane(bit) ^ negative, bit);
#pragma unroll
        for (int k = 0; k < 8; ++k) indices[k] |= RotateLeft(plane, -k) & 0x01010101U << bit;
      }
    }
    signs = SpreadSigns(signs);
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      Chunk::EightSlots slots;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t both = indices[piece + i % 2 * 4] >> i / 2 * 16;
        slots.items[i] =
            (magnitudes[both & 255].bits + (uint32_t{magnitudes[both >> 8 & 255].bits} << 16)) |
            (signs << (15 - piece - i / 2 * 4 - i % 2 * 8) & 0x80008000U);
      }
      chunk_.Piece(OwnLane(), piece) = slots;
    }
  }

  // Decodes a column whose codes have at most LevelTables::kWidestNarrow bits. It looks up four
  // tokens' magnitudes at a time, with one SelectBytes() for their low bytes and one for their high
  // bytes.
  __device__ void DecodeNarrow(const Words& words, int width, uint32_t flips) {
    const Pack<uint32_t, 4> table = tables_.narrow[width];
    // Bit t of planes[b] is bit b of token t's level index, as in trellis::Indices::Plane(b).
    const uint32_t planes[4] = {words.lowest[2],
                                words.lowest[0] ^ words.lowest[1] ^ words.lowest[3],
                                words.higher[0], words.higher[1]};
    const uint32_t negative = ~(width == 3 ? planes[3] : width == 2 ? planes[2] : planes[1]);
    const uint32_t signs = SpreadSigns(flips ^ negative);
    __syncwarp();
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      uint32_t indices = 0;  // Bits [4n, 4n + 4) are for the token piece + 4n.
#pragma unroll
      for (int bit = 0; bit < 3; ++bit) {
        const uint32_t plane = planes[bit] ^ negative;
        indices |= (bit < piece ? plane >> (piece - bit) : plane << (bit - piece)) & 0x11111111U
                                                                                         << bit;
      }
      Chunk::EightSlots slots;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t four = indices >> 16 * half;
        const uint32_t low = SelectBytes(table.items[0], table.items[1], four);
        const uint32_t high = SelectBytes(table.items[2], table.items[3], four) |
                              (signs << (7 - piece - 4 * half) & 0x80808080U);
        slots.items[2 * half] = SelectBytes(low, high, 0x6240);
        slots.items[2 * half + 1] = SelectBytes(low, high, 0x7351);
      }
      chunk_.Piece(OwnLane(), piece) = slots;
    }
    __syncwarp();
  }

  const PackedPages& pages_;
  const HeadFormat& format_;
  const LevelTables& tables_;
  Chunk& chunk_;
};

}  // namespace kvlab::cuda::packed
