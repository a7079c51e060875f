// Attention in one kernel, by the online softmax (Dao, "FlashAttention-2", 2023).
//
// A thread block keeps 128 query vectors in shared memory and their outputs in registers, and reads
// the keys in tiles of 32 or 64 tokens. A tile's values load while its scores are computed, and the
// next keys load while the softmax weights multiply the values. With a head size of 256, this takes
// 97 KB of shared memory. A block has eight warps, two for each tensor core of a multiprocessor.

#include <cmath>
#include <cstdint>

#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/attention_tiles.cuh"

namespace kvlab::cuda {
namespace {

template <int kDim>
struct Tiles {
  static constexpr int kKeys = kDim == 256 ? 32 : 64;

  SharedTile<kTileRows, kDim> queries;
  SharedTile<kKeys, kDim> keys;
  SharedTile<kKeys, kDim> values;
  SharedMask mask;
};

__device__ inline bool IsNonFinite(Bf16 x) { return (x.bits & 0x7f80) == 0x7f80; }

// One thread's share of the online softmax. A row is one query vector. The thread holds a quarter
// of the scores and outputs of two rows, which `half` selects between.
template <int kDim>
class RunningSoftmax {
 public:
  static constexpr int kKeys = Tiles<kDim>::kKeys;
  using Values = SharedTile<kKeys, kDim>;

  // With `call.merge`, the softmax starts from the result that is already in the call's output.
  // That result acts as one token whose score is its log-sum-exp.
  __device__ RunningSoftmax(const AttentionCall& call, const QueryRows& block) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = LaneRow(half);
      const bool earlier = call.merge && row < block.count;
      max_[half] = earlier ? LogSum(call, block, row) / Scale() : -INFINITY;
      sum_[half] = earlier && Lane() % 4 == 0 ? 1 : 0;
      const Pair* out = Out(call, block, row);
#pragma unroll
      for (int f = 0; f < kDim / 8; ++f) {
        const Pair pair = earlier ? out[4 * f] : Pair{};
        out_[f][2 * half] = ToFloat(pair.items[0]);
        out_[f][2 * half + 1] = ToFloat(pair.items[1]);
      }
    }
  }

  // Replaces each score with exp(score - the row's largest score so far), after scaling both. fmaxf
  // ignores a NaN score, but its weight is NaN, so the NaN still reaches the row's outputs.
  __device__ void Weigh(float (&scores)[kKeys / 8][4]) {
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = max_[half];
#pragma unroll
      for (int f = 0; f < kKeys / 8; ++f) {
        largest = fmaxf(largest, fmaxf(scores[f][2 * half], scores[f][2 * half + 1]));
      }
      largest = WarpMax<4>(largest);
      const float base = largest == -INFINITY ? 0 : largest;
      factors[half] = FastExp2((max_[half] - base) * (Scale() * kLog2E));
      max_[half] = largest;
      float sum = 0;
#pragma unroll
      for (int f = 0; f < kKeys / 8; ++f) {
#pragma unroll
        for (int i = 2 * half; i < 2 * half + 2; ++i) {
          scores[f][i] = FastExp2((scores[f][i] - base) * (Scale() * kLog2E));
          sum += scores[f][i];
        }
      }
      sum_[half] = sum_[half] * factors[half] + sum;
    }
    // The outputs need rescaling only if a row has a new maximum, which is rare late in a span.
    if (!__any_sync(kAllLanes, factors[0] != 1 || factors[1] != 1)) return;
#pragma unroll
    for (int f = 0; f < kDim / 8; ++f) {
#pragma unroll
      for (int i = 0; i < 4; ++i) out_[f][i] *= factors[i / 2];
    }
  }

  __device__ void AddValues(const float (&weights)[kKeys / 8][4], Values& values) {
    const int lane = Lane();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const auto& low = weights[key / 8];
      const auto& high = weights[key / 8 + 1];
      const uint32_t a[4] = {PackPair(low[0], low[1]), PackPair(low[2], low[3]),
                             PackPair(high[0], high[1]), PackPair(high[2], high[3])};
#pragma unroll
      for (int f = 0; f < kDim / 8; f += 2) {
        uint32_t b[4];
        LoadMatricesTransposed(&values.At(lane % 16, lane / 16, key, f), b);
        MultiplyAdd(a, b[0], b[1], out_[f]);
        MultiplyAdd(a, b[2], b[3], out_[f + 1]);
      }
    }
  }

  // Adds each NaN or infinity in `values` to the outputs of the queries that attend to its token.
  __device__ void AddNonFinite(const SharedMask& mask, int first_key, Values& values) {
#pragma unroll 1
    for (int key = 0; key < kKeys; ++key) {
      const bool seen[2] = {mask.rows[LaneRow(0)].Has(first_key + key),
                            mask.rows[LaneRow(1)].Has(first_key + key)};
#pragma unroll
      for (int f = 0; f < kDim / 8; ++f) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Bf16 value = values.At(key, 0, 0, f).items[LaneColumn(0) + i % 2];
          if (seen[i / 2] && IsNonFinite(value)) out_[f][i] += ToFloat(value);
        }
      }
    }
  }

  __device__ void Store(const AttentionCall& call, const QueryRows& block, const SharedMask& mask) {
    const float sums[2] = {WarpSum<4>(sum_[0]), WarpSum<4>(sum_[1])};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = LaneRow(half);
      const bool no_keys = mask.rows[row].empty();
      if (row >= block.count || (no_keys && call.merge)) continue;
      // The sum is 0 if every score was -infinity. The softmax is then undefined, so it gives NaN.
      const float sum = sums[half] == 0 ? NAN : sums[half];
      const float factor = no_keys ? 0 : 1 / sum;
      Pair* out = Out(call, block, row);
#pragma unroll
      for (int f = 0; f < kDim / 8; ++f) {
        out[4 * f] = Pair{{FromFloat<Bf16>(out_[f][2 * half] * factor),
                           FromFloat<Bf16>(out_[f][2 * half + 1] * factor)}};
      }
      if (Lane() % 4 == 0) {
        LogSum(call, block, row) = no_keys ? -INFINITY : max_[half] * Scale() + logf(sum);
      }
    }
  }

 private:
  using Pair = Pack<Bf16, 2>;

  __device__ static float Scale() { return AttentionScale(kDim); }

  __device__ static float& LogSum(const AttentionCall& call, const QueryRows& block, int row) {
    return call.log_sum[int64_t{block.Token(row)} * call.queries.heads + block.Head(row)];
  }

  // Returns the address of this thread's two outputs among the first 8 channels of `row`.
  __device__ static Pair* Out(const AttentionCall& call, const QueryRows& block, int row) {
    return reinterpret_cast<Pair*>(call.out.Vector<Bf16>(block.Token(row), block.Head(row)) +
                                   LaneColumn(0));
  }

  float out_[kDim / 8][4];  // The weighted sum of the values, not yet divided by `sum_`.
  float max_[2];            // Each row's largest score so far, before scaling by Scale().
  float sum_[2];            // Each row's sum of softmax weights, over this thread's columns.
};

// A masked token has weight 0, but 0 times NaN or infinity is NaN, which would spoil queries that
// do not attend to that token. So this zeroes such values in the tile, and adds them only to the
// queries that do. It also acts as the barrier that must follow the loading of the values.
template <int kDim>
__device__ inline void SetAsideNonFinite(int first_key, Tiles<kDim>& tiles,
                                         RunningSoftmax<kDim>& softmax) {
  bool found = false;
  tiles.values.ForOwnChunks([&](int, int, Chunk& chunk) {
    const Chunk copy = chunk;
#pragma unroll
    for (const Bf16 value : copy.items) found |= IsNonFinite(value);
  });
  if (!__syncthreads_or(found)) return;
  softmax.AddNonFinite(tiles.mask, first_key, tiles.values);
  __syncthreads();
  tiles.values.ForOwnChunks([](int, int, Chunk& chunk) {
    for (Bf16& value : chunk.items) {
      if (IsNonFinite(value)) value = {};
    }
  });
  __syncthreads();
}

// Running two blocks on one multiprocessor limits each thread to 128 registers. That is enough for
// a head size of 64, except on Blackwell GPUs.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int kSmallHeadBlocks = 1;
#else
constexpr int kSmallHeadBlocks = 2;
#endif

template <int kDim>
__global__ void __launch_bounds__(kTileThreads, kDim == 64 ? kSmallHeadBlocks : 1)
    FusedAttention(const AttentionCall call) {
  constexpr int kKeys = Tiles<kDim>::kKeys;
  Tiles<kDim>& tiles = *SharedMemory<Tiles<kDim>>();
  const QueryRows block = BlockRows(call.queries, call.keys.heads);
  tiles.mask.Fill(call.mask, call.first_query, block);
  __syncthreads();
  const KeyRange any = tiles.mask.SeenByAny();
  const KeyRange all = tiles.mask.SeenByAll();
  TileReader<kKeys, kDim> keys(call.keys, block.kv_head, any.begin);
  TileReader<kKeys, kDim> values(call.values, block.kv_head, any.begin);
  if (any.empty()) {
    if (call.merge) return;
  } else {
    LoadQueries(call.queries, block, tiles.queries);
    keys.Load(call.keys, any.end - any.begin, tiles.keys);
    CommitCopies();
  }

  RunningSoftmax<kDim> softmax(call, block);
  for (int key = any.begin; key < any.end; key += kKeys) {
    const bool edge = key < all.begin || key + kKeys > all.end;
    WaitForCopies<0>();
    __syncthreads();  // The keys are loaded, and no thread still reads the previous values.
    values.Load(call.values, any.end - key, tiles.values);
    CommitCopies();
    float scores[kKeys / 8][4];
    MultiplyQueriesAndKeys(tiles.queries, tiles.keys, scores);
    if (edge) tiles.mask.Apply(key, scores);
    softmax.Weigh(scores);

    WaitForCopies<0>();
    if (edge) {
      SetAsideNonFinite(key, tiles, softmax);
    } else {
      __syncthreads();  // The values are loaded, and no thread still reads the keys.
    }
    if (key + kKeys < any.end) {
      keys.Load(call.keys, any.end - key - kKeys, tiles.keys);
      CommitCopies();
    }
    softmax.AddValues(scores, tiles.values);
  }
  softmax.Store(call, block, tiles.mask);
}

template <int kDim>
void LaunchFused(const Context& context, const AttentionCall& call) {
  static_assert(sizeof(Tiles<kDim>) <= kMaxSharedBytes);
  Launch(context, "attention",
         {QueryBlockCount(call.queries, call.keys.heads), kTileThreads, sizeof(Tiles<kDim>)},
         FusedAttention<kDim>, call);
}

}  // namespace

bool CanFuse(const AttentionCall& call) {
  return call.dropped == nullptr && CanMultiplyTiles(call.queries, call.first_query, call.keys) &&
         CanLoadTiles(call.values) && IsAligned(call.out, 2 * sizeof(Bf16));
}

void AttendFused(const Context& context, const AttentionCall& call) {
  if (call.queries.dim == 64) {
    LaunchFused<64>(context, call);
  } else if (call.queries.dim == 128) {
    LaunchFused<128>(context, call);
  } else {
    LaunchFused<256>(context, call);
  }
}

}  // namespace kvlab::cuda
