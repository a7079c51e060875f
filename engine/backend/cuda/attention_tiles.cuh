#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

#include "engine/backend/attention.h"
#include "engine/backend/cuda/elements.cuh"
#include "engine/backend/cuda/instructions.cuh"
#include "engine/backend/cuda/launch.cuh"

// Tiles of bf16 queries and keys in shared memory, and their product on the tensor cores.
//
// A row is one query token and one head of a KV head's group, so the group shares each key that is
// loaded. Each warp owns 16 rows; as in MultiplyAdd(), a lane holds parts of two of them.
namespace kvlab::cuda {

inline constexpr int kWarpRows = 16;
inline constexpr int kTileThreads = 256;
inline constexpr int kTileRows = kTileThreads / kWarp * kWarpRows;
inline constexpr float kLog2E = 1.44269504F;

using Chunk = Pack<Bf16, 8>;

__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int WarpFirstRow() { return static_cast<int>(threadIdx.x / kWarp) * kWarpRows; }

// Element i of a lane's fragment f is at row LaneRow(i / 2) and column LaneColumn(f) + i % 2.
__device__ inline int LaneRow(int half) { return WarpFirstRow() + Lane() / 4 + 8 * half; }
__device__ inline int LaneColumn(int fragment) { return 8 * fragment + Lane() % 4 * 2; }

// [kRows, kDim] in shared memory, in chunks of 16 bytes. Each row's chunks are swizzled by the
// row's number, so that the same chunk of 8 neighbouring rows lies in 8 different groups of banks.
template <int kRows, int kDim>
struct SharedTile {
  static constexpr int kRowChunks = kDim / 8;
  static constexpr int kRowsPerPass = kTileThreads / kRowChunks;
  static_assert(kRowChunks % 8 == 0 && kRowsPerPass % 8 == 0 && kRows % kRowsPerPass == 0);

  Chunk chunks[kRows * kRowChunks];

  // Chunk `chunk + right` of row `row + down`, where `down` is a multiple of 8. With constant
  // steps, an unrolled loop needs only a few addresses in registers.
  __device__ Chunk& At(int row, int chunk, int down = 0, int right = 0) {
    Chunk* near = chunks + row * kRowChunks + ((chunk + right % 8) ^ (row & 7));
    return near[down * kRowChunks + right / 8 * 8];
  }

  __device__ static int OwnRow() { return static_cast<int>(threadIdx.x / kRowChunks); }
  __device__ static int OwnChunk() { return static_cast<int>(threadIdx.x % kRowChunks); }

  // Calls visit(row, first column, chunk) for this thread's share, which is always the same.
  template <typename Visit>
  __device__ void ForOwnChunks(const Visit& visit) {
#pragma unroll
    for (int down = 0; down < kRows; down += kRowsPerPass) {
      visit(OwnRow() + down, 8 * OwnChunk(), At(OwnRow(), OwnChunk(), down));
    }
  }
};

// A TokenRange of 32-bit numbers, which takes half the registers.
struct KeyRange {
  int begin;
  int end;

  __device__ bool empty() const { return end <= begin; }
  __device__ bool Has(int key) const { return begin <= key && key < end; }
};

// The rows of one thread block.
struct QueryRows {
  int kv_head;
  int group;  // Query heads for each KV head.
  int first;
  int count;

  // Rows past `count` repeat the last.
  __device__ int Token(int row) const { return (first + min(row, count - 1)) / group; }
  __device__ int Head(int row) const {
    return kv_head * group + (first + min(row, count - 1)) % group;
  }
};

inline unsigned QueryBlockCount(const Heads& queries, int kv_heads) {
  return DivideUp(queries.tokens * (queries.heads / kv_heads), kTileRows) * kv_heads;
}

// The last queries see the most keys, so they go first. Blocks that run together then walk the
// same keys at about the same time, and find them in the second-level cache.
__device__ inline QueryRows BlockRows(const Heads& queries, int kv_heads) {
  const int group = queries.heads / kv_heads;
  const int first = static_cast<int>((gridDim.x - 1 - blockIdx.x) / kv_heads) * kTileRows;
  return {static_cast<int>(blockIdx.x % kv_heads), group, first,
          min(kTileRows, static_cast<int>(queries.tokens) * group - first)};
}

// The keys that each row of a block sees, in shared memory.
struct SharedMask {
  KeyRange rows[kTileRows];

  // A barrier must follow.
  __device__ void Fill(const AttentionMask& mask, int64_t first_query, const QueryRows& block) {
    const int row = static_cast<int>(threadIdx.x);
    if (row >= kTileRows) return;
    const TokenRange seen = mask.Seen(first_query + block.Token(row));
    rows[row] = {static_cast<int>(seen.begin), static_cast<int>(seen.end)};
  }

  __device__ KeyRange SeenByAny() const { return {rows[0].begin, rows[kTileRows - 1].end}; }
  __device__ KeyRange SeenByAll() const { return {rows[kTileRows - 1].begin, rows[0].end}; }

  // Sets the scores of unseen keys to -infinity, whatever they were.
  template <int kFragments>
  __device__ void Apply(int first_key, float (&scores)[kFragments][4]) const {
    const KeyRange seen[2] = {rows[LaneRow(0)], rows[LaneRow(1)]};
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (!seen[i / 2].Has(first_key + LaneColumn(f) + i % 2)) scores[f][i] = -INFINITY;
      }
    }
  }
};

// Whether the view suits LoadQueries() and TileReader.
inline bool CanLoadTiles(const Heads& x) {
  return x.type == Type::kBf16 && IsAligned(x, sizeof(Chunk));
}

// Whether there are kernels for this head size. They count tokens and rows in 32 bits.
inline bool CanMultiplyTiles(const Heads& queries, int64_t first_query, const Heads& keys) {
  const bool indices_fit = first_query + queries.tokens * queries.heads < 1 << 30;
  return (queries.dim == 64 || queries.dim == 128 || queries.dim == 256) && indices_fit &&
         CanLoadTiles(queries) && CanLoadTiles(keys);
}

// The whole block starts copying its queries. The caller commits the copies.
template <int kDim>
__device__ inline void LoadQueries(const Heads& queries, const QueryRows& block,
                                   SharedTile<kTileRows, kDim>& tile) {
  tile.ForOwnChunks([&](int row, int column, Chunk& chunk) {
    CopyAsync(&chunk, queries.Vector<Bf16>(block.Token(row), block.Head(row)) + column);
  });
}

// Reads one KV head of a cache, tile after tile. It advances its offset by additions, because the
// tensor cores would be idle while an address was computed afresh.
template <int kKeys, int kDim>
class TileReader {
 public:
  using Tile = SharedTile<kKeys, kDim>;

  __device__ TileReader(const Heads& cache, int kv_head, int first_token)
      : offset_((first_token + Tile::OwnRow()) * cache.token_stride + kv_head * cache.head_stride +
                8 * Tile::OwnChunk()) {}

  // The whole block starts copying the next tile, whose rows from `count` on become zeros. The
  // caller commits the copies.
  __device__ void Load(const Heads& cache, int count, Tile& tile) {
    tile.ForOwnChunks([&](int row, int, Chunk& chunk) {
      const bool valid = row < count;
      CopyAsync(&chunk, static_cast<const Bf16*>(cache.data) + (valid ? offset_ : 0), valid);
      offset_ += Tile::kRowsPerPass * cache.token_stride;
    });
  }

 private:
  int64_t offset_;
};

// scores = q k' for the warp's rows, not yet scaled.
template <int kKeys, int kDim>
__device__ inline void MultiplyQueriesAndKeys(SharedTile<kTileRows, kDim>& queries,
                                              SharedTile<kKeys, kDim>& keys,
                                              float (&scores)[kKeys / 8][4]) {
  const int lane = Lane();
#pragma unroll
  for (int f = 0; f < kKeys / 8; ++f) {
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[f][i] = 0;
  }
#pragma unroll
  for (int chunk = 0; chunk < kDim / 8; chunk += 2) {
    uint32_t a[4];
    LoadMatrices(&queries.At(WarpFirstRow() + lane % 16, lane / 16, 0, chunk), a);
#pragma unroll
    for (int f = 0; f < kKeys / 8; f += 2) {
      uint32_t b[4];
      LoadMatrices(&keys.At(lane % 8 + lane / 16 * 8, lane / 8 % 2, 8 * f, chunk), b);
      MultiplyAdd(a, b[0], b[1], scores[f]);
      MultiplyAdd(a, b[2], b[3], scores[f + 1]);
    }
  }
}

}  // namespace kvlab::cuda
