#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "engine/backend/attention.h"
#include "engine/backend/cuda/elements.cuh"
#include "engine/backend/cuda/instructions.cuh"
#include "engine/backend/cuda/launch.cuh"
#include "engine/backend/fast_kernel.h"

// Tiles (small matrices) of bf16 queries and keys in shared memory, and their tensor-core product.
//
// A row is one query vector. A thread block's rows all read the same KV head, so each key is loaded
// once for all of them. Each warp owns 16 rows, and each lane holds some columns of two of those.
namespace kvlab::cuda {

inline constexpr int kWarpRows = 16;
inline constexpr int kTileThreads = 256;
inline constexpr int kTileRows = kTileThreads / kWarp * kWarpRows;
inline constexpr float kLog2E = 1.44269504F;

using Chunk = Pack<Bf16, 8>;

__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int WarpFirstRow() { return static_cast<int>(threadIdx.x / kWarp) * kWarpRows; }

// A fragment is one thread's four elements of a 16 x 8 result of MultiplyAdd(). In the thread
// block's result, element i of fragment f is at row LaneRow(i / 2), column LaneColumn(f) + i % 2.
__device__ inline int LaneRow(int half) { return WarpFirstRow() + Lane() / 4 + 8 * half; }
__device__ inline int LaneColumn(int fragment) { return 8 * fragment + Lane() % 4 * 2; }

// A bf16 matrix, [kRows, kDim], in shared memory. It is stored in 16-byte chunks, whose index is
// XORed with the row number so that reading the same chunk of 8 rows causes no bank conflict.
template <int kRows, int kDim>
struct SharedTile {
  static constexpr int kRowChunks = kDim / 8;
  static constexpr int kRowsPerPass = kTileThreads / kRowChunks;
  static_assert(kRowChunks % 8 == 0 && kRows % kRowsPerPass == 0);

  Chunk chunks[kRows * kRowChunks];

  // Returns chunk `chunk + right` of row `row + down`. `down` must be a multiple of 8. The offsets
  // are separate arguments so that an unrolled loop can pass constants, which saves registers.
  __device__ Chunk& At(int row, int chunk, int down = 0, int right = 0) {
    Chunk* near = chunks + row * kRowChunks + ((chunk + right % 8) ^ (row & 7));
    return near[down * kRowChunks + right / 8 * 8];
  }

  __device__ static int OwnRow() { return static_cast<int>(threadIdx.x / kRowChunks); }
  __device__ static int OwnChunk() { return static_cast<int>(threadIdx.x % kRowChunks); }

  // Calls visit(row, first column, chunk) for each of the chunks that are assigned to this thread.
  template <typename Visit>
  __device__ void ForOwnChunks(const Visit& visit) {
    constexpr int kStep = kRowsPerPass > 8 ? kRowsPerPass : 8;
    // Unrolling this loop for the widest rows would take more registers than a thread has.
#pragma unroll(kDim > 256 ? 1 : kRows / kStep)
    for (int down = 0; down < kRows; down += kStep) {
#pragma unroll
      for (int row = 0; row < kStep; row += kRowsPerPass)
        visit(OwnRow() + down + row, 8 * OwnChunk(), At(OwnRow() + row, OwnChunk(), down));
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

// The query vectors (rows) that one thread block handles. They all read the same KV head.
struct QueryRows {
  int kv_head;
  int group;  // Query heads for each KV head.
  int first;
  int count;
  int slices = 1;  // This many neighbouring warps share their queries, and divide up the channels.

  __device__ bool Has(int row) const { return Index(row) < count; }
  // These give a row's token and query head. Rows past the block's last query repeat that query.
  __device__ int Token(int row) const { return (first + min(Index(row), count - 1)) / group; }
  __device__ int Head(int row) const {
    return kv_head * group + (first + min(Index(row), count - 1)) % group;
  }
  __device__ int Index(int row) const {
    return slices == 1 ? row : row / (slices * kWarpRows) * kWarpRows + row % kWarpRows;
  }
};

inline unsigned QueryBlockCount(const Heads& queries, int kv_heads, int slices = 1) {
  return DivideUp(queries.tokens * (queries.heads / kv_heads), kTileRows / slices) * kv_heads;
}

// Returns this thread block's queries. The last queries have the most keys to read, so they are
// scheduled first. Blocks that run together then read the same keys, and find them in the L2 cache.
__device__ inline QueryRows BlockRows(const Heads& queries, int kv_heads, int slices = 1) {
  const int group = queries.heads / kv_heads;
  const int rows = kTileRows / slices;
  const int first = static_cast<int>((gridDim.x - 1 - blockIdx.x) / kv_heads) * rows;
  return {static_cast<int>(blockIdx.x % kv_heads), group, first,
          min(rows, static_cast<int>(queries.tokens) * group - first), slices};
}

// The range of keys that each of a thread block's queries attends to. It lives in shared memory.
struct SharedMask {
  KeyRange rows[kTileRows];

  // The whole thread block must call this, and then __syncthreads() before it reads `rows`.
  __device__ void Fill(const AttentionMask& mask, int64_t first_query, const QueryRows& block) {
    const int row = static_cast<int>(threadIdx.x);
    if (row >= kTileRows) return;
    const TokenRange seen = mask.Seen(first_query + block.Token(row));
    rows[row] = {static_cast<int>(seen.begin), static_cast<int>(seen.end)};
  }

  __device__ KeyRange SeenByAny() const { return {rows[0].begin, rows[kTileRows - 1].end}; }
  __device__ KeyRange SeenByAll() const { return {rows[kTileRows - 1].begin, rows[0].end}; }

  // Sets the scores of masked keys to -infinity, even those that were NaN.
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

// Whether `x` has the type and alignment that WarpRows and TileReader need.
inline bool CanLoadTiles(const Heads& x) {
  return x.type == Type::kBf16 && IsAligned(x, sizeof(Chunk));
}

// Whether the tensor-core kernels can take these inputs. The kernels' indices have only 32 bits.
inline bool CanMultiplyTiles(const Heads& queries, int64_t first_query, const Heads& keys) {
  const bool indices_fit = first_query + queries.tokens * queries.heads < 1 << 30;
  return HasFusedAttention(queries.dim) && indices_fit && CanLoadTiles(queries) &&
         CanLoadTiles(keys);
}

// Calls `body` with `dim` as a std::integral_constant, if HasFusedAttention() accepts `dim`.
template <int kDim = 64>
void WithHeadSize(int dim, const auto& body) {
  if (dim == kDim) return body(std::integral_constant<int, kDim>());
  if constexpr (HasFusedAttention(2 * kDim)) WithHeadSize<2 * kDim>(dim, body);
}

// Copies one head's vectors into shared memory, kKeys tokens (a tile) at a time. It keeps a running
// offset, because recomputing each address would leave the tensor cores idle.
template <int kKeys, int kDim>
class TileReader {
 public:
  using Tile = SharedTile<kKeys, kDim>;

  __device__ TileReader(const Heads& cache, int kv_head, int first_token)
      : offset_((first_token + Tile::OwnRow()) * cache.token_stride + kv_head * cache.head_stride +
                8 * Tile::OwnChunk()) {}

  // Starts copying the next tile, with zeros in the rows from `count` on. The whole thread block
  // must call this, and then CommitCopies().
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

// The 16 rows that one warp multiplies by the keys. If kSlices is above 1, that many warps share
// the rows, and each takes an equal part of the channels. The rows lie in shared memory, unless
// they have 512 channels and so do not fit. In that case a warp keeps only the last 64 of its
// channels in shared memory, and the rest in registers.
template <int kDim, int kSlices = 1>
class WarpRows {
 public:
  static constexpr int kChannels = kDim / kSlices;
  static constexpr bool kInRegisters = kDim > 256;
  static constexpr int kSteps = kChannels / 16;
  static constexpr int kHeldSteps = kInRegisters ? kSteps - 4 : 0;
  using Room =
      std::conditional_t<kInRegisters, Pack<uint32_t, 4>[kSteps - kHeldSteps][kTileThreads],
                         SharedTile<kTileRows, kDim>>;

  __device__ static int FirstChannel() {
    return static_cast<int>(threadIdx.x / kWarp % kSlices) * kChannels;
  }

  // Starts loading the rows. The whole thread block must call this, and then CommitCopies().
  __device__ void Load(const Heads& x, const QueryRows& block, Room& room) {
    if constexpr (kInRegisters) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = LaneRow(i % 2);
        const auto* pairs = reinterpret_cast<const uint32_t*>(
            x.Vector<Bf16>(block.Token(row), block.Head(row)) + FirstChannel() + LaneColumn(i / 2));
#pragma unroll
        for (int step = 0; step < kSteps; ++step) Operand(room, step).items[i] = pairs[8 * step];
      }
    } else {
      room.ForOwnChunks([&](int row, int column, Chunk& chunk) {
        CopyAsync(&chunk, x.Vector<Bf16>(block.Token(row), block.Head(row)) + column);
      });
    }
  }

  // Sets `scores` to the unscaled dot products of the rows with all of `keys`, over this warp's
  // channels.
  template <int kKeys>
  __device__ void Multiply(Room& room, SharedTile<kKeys, kDim>& keys,
                           float (&scores)[kKeys / 8][4]) {
    const int lane = Lane();
#pragma unroll
    for (int f = 0; f < kKeys / 8; ++f) {
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[f][i] = 0;
    }
#pragma unroll
    for (int chunk = 0; chunk < kChannels / 8; chunk += 2) {
      Pack<uint32_t, 4> a;
      if constexpr (kInRegisters) {
        a = Operand(room, chunk / 2);
      } else {
        LoadMatrices(&room.At(WarpFirstRow() + lane % 16, lane / 16, 0, chunk), a.items);
      }
#pragma unroll
      for (int f = 0; f < kKeys / 8; f += 2) {
        uint32_t b[4];
        LoadMatrices(
            &keys.At(lane % 8 + lane / 16 * 8, FirstChannel() / 8 + lane / 8 % 2, 8 * f, chunk), b);
        MultiplyAdd(a.items, b[0], b[1], scores[f]);
        MultiplyAdd(a.items, b[2], b[3], scores[f + 1]);
      }
    }
  }

 private:
  __device__ Pack<uint32_t, 4>& Operand(Room& room, int step) {
    return step < kHeldSteps ? held_[step] : room[step - kHeldSteps][threadIdx.x];
  }

  Pack<uint32_t, 4> held_[kInRegisters ? kHeldSteps : 1];
};

}  // namespace kvlab::cuda
