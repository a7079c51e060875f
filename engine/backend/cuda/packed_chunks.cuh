#pragma once

#include "engine/backend/cuda/elements.cuh"
#include "engine/backend/tile_coder.h"

// A chunk is 32 columns of a packed tile, decoded to bf16 in shared memory for the tensor cores.
// Each warp has its own. The whole warp must call every method but Piece() and Put().
namespace kvlab::cuda::packed {

inline constexpr int kChunk = 32;
// One tensor-core matrix multiplication handles this many query heads, one in each column of its
// result.
inline constexpr int kHeadsAtOnce = 8;

__device__ inline int OwnLane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int OwnWarp() { return static_cast<int>(threadIdx.x / kWarp); }

// A chunk holds a tile's tokens in the order in which bit planes unpack fastest: 0, 8, 4, 12, 16,
// 24, 20, 28, then each of those plus 1, plus 2 and plus 3. A place in that order is a slot.
__device__ constexpr int SlotOf(int token) {
  return token % 4 * 8 + (token & 16) / 4 + (token & 4) / 2 + (token & 8) / 8;
}
__device__ constexpr int TokenIn(int slot) {
  return slot / 8 + (slot & 4) * 4 + (slot & 2) * 2 + (slot & 1) * 8;
}

class Chunk {
 public:
  using EightSlots = Pack<uint32_t, 4>;

  // Returns eight consecutive slots (a "piece") of a column. The order in which a column's pieces
  // are stored varies by column, so that reading piece p from each of eight consecutive columns
  // causes no bank conflict in shared memory.
  __device__ EightSlots& Piece(int column, int piece) {
    return pieces_[column][piece ^ column / 2 % 4];
  }

  // Sets one column of this lane's token.
  __device__ void Put(int column, float value) {
    const int slot = SlotOf(OwnLane());
    reinterpret_cast<Bf16*>(&Piece(column, slot / 8))[slot % 8] = FromFloat<Bf16>(value);
  }

  // Applies RoPE to the mean vector that was subtracted from each token's key, and writes 16 of its
  // channel pairs to the chunk. Columns i and 16 + i get the two channels of pair `first` + i. In
  // lane t, `mean` is token t's index into `format.means`. `position` is the position of token 0.
  // Each lane rotates one pair, for half of the tokens.
  __device__ void RotateMeans(const HeadFormat& format, int mean, int position, int first) {
    const int column = OwnLane() % 16;
    const int pair = min(first + column, format.pairs - 1);
    const float frequency = format.frequencies[pair];
    const float* firsts = format.means + pair;
    const float* seconds = firsts + format.pairs;
    const unsigned own_offset = mean * format.dim;
    __syncwarp();
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const int piece = OwnLane() / 16 * 2 + step;
      float rotated[2][8];
#pragma unroll
      for (int slot = 0; slot < 8; ++slot) {
        const unsigned offset = __shfl_sync(kAllLanes, own_offset, piece + TokenIn(slot));
        const float at = static_cast<float>(position + piece) + static_cast<float>(TokenIn(slot));
        const float angle = 6.28318531F * PartOfTurn(at, frequency);
        rotated[0][slot] = firsts[offset] * __cosf(angle) - seconds[offset] * __sinf(angle);
        rotated[1][slot] = seconds[offset] * __cosf(angle) + firsts[offset] * __sinf(angle);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float(&x)[8] = rotated[half];
        Piece(16 * half + column, piece) = {{PackPair(x[0], x[1]), PackPair(x[2], x[3]),
                                             PackPair(x[4], x[5]), PackPair(x[6], x[7])}};
      }
    }
    __syncwarp();
  }

  // Sets the column `mean` of this lane's token to 1, and its other columns to 0.
  __device__ void MarkMeans(int mean) {
    __syncwarp();
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) Piece(OwnLane(), piece) = {};
    __syncwarp();
    Put(mean, 1);
    __syncwarp();
  }

  // The next two methods each add a matrix product to a [32 rows, 8 query heads] matrix, which is
  // spread over the `sums` of the warp's lanes. Lane 4 * g + t passes the 32 bf16 numbers of query
  // head g as `factors`, and its sums[m][i] holds this element:
  //   [16 * m + g + 8 * (i / 2), 2 * t + i % 2]

  // Sums over the chunk's columns, so each row of `sums` is a slot. `factors` has the transformed
  // query's number for each column.
  __device__ void AddOverColumns(const uint32_t* factors, float (&sums)[2][4]) {
    Add(factors, sums, [&](int m, int k, uint32_t(&a)[4]) {
      const int lane = OwnLane();
      LoadMatricesTransposed(&Piece(16 * k + lane / 16 * 8 + lane % 8, 2 * m + lane / 8 % 2), a);
    });
  }

  // Sums over the chunk's slots, so each row of `sums` stands for one of the chunk's columns.
  // `factors` has the query's attention weight for each slot, which the caller may have multiplied
  // by the token's scale.
  __device__ void AddOverSlots(const uint32_t* factors, float (&sums)[2][4]) {
    Add(factors, sums, [&](int m, int k, uint32_t(&a)[4]) {
      LoadMatrices(&Piece(16 * m + OwnLane() % 16, 2 * k + OwnLane() / 16), a);
    });
  }

 private:
  template <typename Load>
  __device__ static void Add(const uint32_t* factors, float (&sums)[2][4], const Load& load) {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const uint32_t b0 = factors[8 * k + OwnLane() % 4];
      const uint32_t b1 = factors[8 * k + OwnLane() % 4 + 4];
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        uint32_t a[4];
        load(m, k, a);
        MultiplyAdd(a, b0, b1, sums[m]);
      }
    }
  }

  EightSlots pieces_[kChunk][4];
};

}  // namespace kvlab::cuda::packed
