#pragma once

#include <cstdint>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/context.h"
#include "engine/backend/cuda/vectors.cuh"

// A DeltaNet (linear attention) layer in bf16 on the tensor cores. In place of a KV cache, each
// head has a state matrix S, [key channels, value channels], which is updated for a chunk of 32
// tokens at a time. If the rows of Q, K and V are the chunk's queries, keys and values:
//
//   E = V - D K S        the error of S in predicting each token's value from its key
//   O = D Q S + R E      the tokens' outputs
//   S = d S + K^T W E    the new state
//
// The diagonal matrix D says how much S has decayed by each token, and d is its last entry. R and W
// are 32 x 32 matrices that do not depend on S. Each warp keeps 16 columns of S in fp32 registers
// and computes the transposed equations. Each product, rounded to bf16, is then the left operand of
// the next, so warps never exchange data. When keys are similar, the terms of R and of the state's
// update nearly cancel. So R is computed in fp32, and W and W E are each kept as the sum of two
// bf16 matrices. The layer's convolution is applied as the input is read.
namespace kvlab::cuda::delta_net {

inline constexpr int kDim = 128;  // The head size of both keys and values.
inline constexpr int kTaps = 4;
inline constexpr int kChunk = kWarp;  // The number of tokens that are processed together.
inline constexpr int kTileSize = 16;
inline constexpr int kChunkTiles = kChunk / kTileSize;
inline constexpr int kDimTiles = kDim / kTileSize;

using Chunk = Pack<Bf16, 8>;
using Quad = Pack<float, 4>;

// The factors that do not depend on the state matrix, for one chunk of tokens and one value head.
// `reads` and `writes` are lower triangular, so only their 16 x 16 tiles on and below the diagonal
// are stored. Each tile is transposed, and laid out in the order in which a warp loads it.
struct Plan {
  static constexpr int kTiles = kChunkTiles * (kChunkTiles + 1) / 2;
  __device__ static constexpr int Index(int t, int s) { return t * (t + 1) / 2 + s; }

  Chunk reads[kTiles][kWarp];  // R: maps the tokens' prediction errors to their outputs.
  // W: maps the tokens' prediction errors to what each token adds to the state. writes[0] is W
  // rounded to bf16, and writes[1] is the remainder, so W is their sum.
  Chunk writes[2][kTiles][kWarp];
  float kept[kChunk];  // D: the state's decay from before the chunk up to each token.
};

// Computes the queries and keys in `call.rule`, and fills `plans`, which is [chunks, value_heads].
void PlanChunks(const Context& context, const DeltaNetCall& call, Plan* plans);

__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }

// One thread's 8 elements of a 16 x 16 fp32 matrix in which a warp sums tensor-core products.
struct Tile {
  float halves[2][4];

  __device__ float& operator[](int i) { return halves[i / 4][i % 4]; }
  __device__ static int Row(int i) { return Lane() / 4 + i / 2 % 2 * 8; }
  __device__ static int Column(int i) { return i / 4 * 8 + Lane() % 4 * 2 + i % 2; }

  // Rounds this tile to bf16 and writes it to `a`, for use as the left operand of another product.
  __device__ void Round(uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = PackPair((*this)[2 * i], (*this)[2 * i + 1]);
  }

  // Subtracts from this tile what Round() has written to `a`, which leaves the rounding error.
  __device__ void Subtract(const uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) (*this)[i] -= HalfOf(a[i / 2], i % 2);
  }

  // Adds the matrix product A B, where A is the sum of `terms` and B is a 16 x 16 matrix in shared
  // memory. Each lane passes the address of B[lane % 16][lane / 16 * 8] as `b`.
  template <typename... Terms>
  __device__ void AddProduct(const void* b, const Terms&... terms) {
    uint32_t pairs[4];
    LoadMatricesTransposed(b, pairs);
    (MultiplyAdd(terms, pairs[0], pairs[1], halves[0]), ...);
    (MultiplyAdd(terms, pairs[2], pairs[3], halves[1]), ...);
  }

  // Like AddProduct(), but multiplies `a` by the transpose of B.
  __device__ void AddDots(const uint32_t (&a)[4], const void* b) {
    uint32_t pairs[4];
    LoadMatrices(b, pairs);
    MultiplyAdd(a, pairs[0], pairs[2], halves[0]);
    MultiplyAdd(a, pairs[1], pairs[3], halves[1]);
  }
};

// kChunk tokens' vectors in shared memory, padded so that adjacent rows start in different banks.
template <int kColumns>
struct alignas(sizeof(Chunk)) Rows {
  Bf16 items[kChunk][kColumns + 8];

  // Returns the address that this lane passes to load the 16 x 16 tile at row 16 t, column 16 d.
  __device__ const Bf16* TileAt(int t, int d) const {
    return &items[kTileSize * t + Lane() % 16][kTileSize * d + Lane() / 16 * 8];
  }
};

// Computes CausalConv() in one thread, for four adjacent channels of kTokens consecutive tokens.
template <int kTokens>
class ConvolvedRun {
 public:
  __device__ ConvolvedRun(const DeltaNetCall& call, int channel) : channel_(channel) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      weights_[tap] = LoadFloats<4>(call.conv + tap * call.input.cols + channel);
    }
  }

  // Starts loading the input rows that At() needs. Rows past the end repeat the last row.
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
