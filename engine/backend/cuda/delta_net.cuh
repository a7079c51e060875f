#pragma once

#include <cstdint>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/context.h"
#include "engine/backend/cuda/vectors.cuh"

// DeltaNet() in bf16 on the tensor cores. It is the chunked form in delta_rule.cuh, transposed. A
// warp keeps 16 rows of S' in its fp32 accumulators. Each product's result, rounded to bf16, is the
// next one's left operand, so warps exchange nothing:
//
//   M'   = V' - kept S' K'
//   out' = kept S' Q' + M' reads'          reads  = scores solve
//   S'   = kept[last] S' + (M' writes') K  writes = left solve
//
// `reads` is multiplied out in fp32, because its terms cancel when keys are alike. Each kernel
// convolves what it is the first to need, and the convolved values never reach global memory.
namespace kvlab::cuda::delta_net {

inline constexpr int kDim = 128;  // The head size of both keys and values.
inline constexpr int kTaps = 4;
inline constexpr int kChunk = kWarp;  // The tokens of a chunk.
inline constexpr int kTileSize = 16;
inline constexpr int kChunkTiles = kChunk / kTileSize;
inline constexpr int kDimTiles = kDim / kTileSize;

using Chunk = Pack<Bf16, 8>;
using Quad = Pack<float, 4>;

// The matrices above, for one chunk and value head. They are lower triangular, so only the tiles on
// and below the diagonal are stored, each transposed and in the order in which a warp loads it.
struct Plan {
  static constexpr int kTiles = kChunkTiles * (kChunkTiles + 1) / 2;
  __device__ static constexpr int Index(int t, int s) { return t * (t + 1) / 2 + s; }

  Chunk reads[kTiles][kWarp];
  Chunk writes[kTiles][kWarp];
  float kept[kChunk];
};

// Queues the kernel that fills the rule's queries and keys, and `plans`: [chunks, value_heads].
void PlanChunks(const Context& context, const DeltaNetCall& call, Plan* plans);

__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }

// A lane's share of 16 x 16 sums.
struct Tile {
  float halves[2][4];

  __device__ float& operator[](int i) { return halves[i / 4][i % 4]; }
  __device__ static int Row(int i) { return Lane() / 4 + i / 2 % 2 * 8; }
  __device__ static int Column(int i) { return i / 4 * 8 + Lane() % 4 * 2 + i % 2; }

  // Rounds the sums to bf16, as the left operand of another product.
  __device__ void Round(uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = PackPair((*this)[2 * i], (*this)[2 * i + 1]);
  }

  // Adds a b, for b in shared memory. Each lane points to b[lane % 16][lane / 16 * 8].
  __device__ void AddProduct(const uint32_t (&a)[4], const void* b) {
    uint32_t pairs[4];
    LoadMatricesTransposed(b, pairs);
    MultiplyAdd(a, pairs[0], pairs[1], halves[0]);
    MultiplyAdd(a, pairs[2], pairs[3], halves[1]);
  }

  // Adds a b', with the same addressing.
  __device__ void AddDots(const uint32_t (&a)[4], const void* b) {
    uint32_t pairs[4];
    LoadMatrices(b, pairs);
    MultiplyAdd(a, pairs[0], pairs[2], halves[0]);
    MultiplyAdd(a, pairs[1], pairs[3], halves[1]);
  }
};

// A chunk's vectors in shared memory, padded so that neighbouring rows start in different banks.
template <int kColumns>
struct alignas(sizeof(Chunk)) Rows {
  Bf16 items[kChunk][kColumns + 8];

  // This lane's address in tile [t][d].
  __device__ const Bf16* TileAt(int t, int d) const {
    return &items[kTileSize * t + Lane() % 16][kTileSize * d + Lane() / 16 * 8];
  }
};

// One thread's CausalConv() of four neighbouring channels, for kTokens tokens at a time.
template <int kTokens>
class ConvolvedRun {
 public:
  __device__ ConvolvedRun(const DeltaNetCall& call, int channel) : channel_(channel) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      weights_[tap] = LoadFloats<4>(call.conv + tap * call.input.cols + channel);
    }
  }

  // Starts the loads, which At() is the first to wait for. Rows past the end repeat the last row.
  __device__ void Load(const Matrix& input, int first_token) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = min(first_token + i, static_cast<int>(input.rows) - 1);
      rows_[i] = *reinterpret_cast<const Pack<uint32_t, 2>*>(input.Row<Bf16>(row) + channel_);
    }
  }

  __device__ Quad At(int token) const {
    Quad result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        sum += weights_[tap].items[i] * HalfOf(rows_[token + tap].items[i / 2], i % 2);
      }
      result.items[i] = __fdividef(sum, 1 + __expf(-sum));
    }
    return result;
  }

 private:
  static constexpr int kRows = kTokens + kTaps - 1;

  int channel_;
  Quad weights_[kTaps];
  Pack<uint32_t, 2> rows_[kRows];
};

}  // namespace kvlab::cuda::delta_net
