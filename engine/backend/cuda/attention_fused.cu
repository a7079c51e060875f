// Attention in one kernel, by the online softmax (Dao, "FlashAttention-2", 2023).
//
// A thread block keeps 128 query vectors in shared memory and their outputs in registers, and reads
// the keys in tiles of 32 or 64 tokens. A tile's values load while its scores are computed, and the
// next keys load while the softmax weights multiply the values. With a head size of 256, this takes
// 97 KB of shared memory. A block has eight warps, two for each tensor core of a multiprocessor.
//
// With a head size of 512, a warp's outputs would not fit in its registers. So two warps share 16
// queries, each takes half the channels, and they add up their scores through shared memory.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/backend/buffer.h"
#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/attention_tiles.cuh"

namespace kvlab::cuda {
namespace {

template <int kDim>
struct Tiles {
  static constexpr int kKeys = kDim >= 256 ? 32 : 64;
  static constexpr int kSlices = kDim == 512 ? 2 : 1;
  using Queries = WarpRows<kDim, kSlices>;

  SharedTile<kKeys, kDim> keys;
  SharedTile<kKeys, kDim> values;
  typename Queries::Room queries;
  SharedMask mask;
  QueryRows
      block;  // Reading this at the end frees the registers that would hold the outputs' addresses.
  Pack<float, 4> partial_scores[kSlices > 1 ? kKeys / 8 * kTileThreads : 1];
};

// Divides the keys into ranges of `size` tokens, starting at `first`. A thread block attends over
// range number blockIdx.y. Each range has its own copy of the call's outputs, and those copies lie
// one after another.
struct KeySplits {
  __device__ TokenRange Own() const {
    return {first + blockIdx.y * size, first + (blockIdx.y + 1) * size};
  }

  int64_t first = 0;
  int64_t size = INT32_MAX;
};

__device__ inline bool IsNonFinite(Bf16 x) { return (x.bits & 0x7f80) == 0x7f80; }

// One thread's share of the online softmax. A row is one query vector. The thread holds a quarter
// of the scores and outputs of two rows, which `half` selects between.
template <int kDim>
class RunningSoftmax {
 public:
  static constexpr int kKeys = Tiles<kDim>::kKeys;
  using Values = SharedTile<kKeys, kDim>;
  using Queries = typename Tiles<kDim>::Queries;
  static constexpr int kFragments = Queries::kChannels / 8;

  // With `call.merge`, the softmax starts from the result that is already in the call's output.
  // That result acts as one token whose score is its log-sum-exp.
  __device__ RunningSoftmax(const AttentionCall& call, const QueryRows& block) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = LaneRow(half);
      const bool earlier = call.merge && block.Has(row);
      max_[half] = earlier ? LogSum(call, block, row) / Scale() : -INFINITY;
      sum_[half] = earlier && Lane() % 4 == 0 ? 1 : 0;
      const Pair* out = Out(call, block, row);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        const Pair pair = earlier ? out[4 * f] : Pair{};
        out_[f][2 * half] = ToFloat(pair.items[0]);
        out_[f][2 * half + 1] = ToFloat(pair.items[1]);
      }
    }
  }

  // Replaces each score with its weight, exp(Scale() * (score - the row's largest score so far)).
  // fmaxf ignores a NaN score, but that score's weight is NaN, so the NaN still reaches the row's
  // outputs.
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
    for (int f = 0; f < kFragments; ++f) {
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
      for (int f = 0; f < kFragments; f += 2) {
        uint32_t b[4];
        LoadMatricesTransposed(
            &values.At(lane % 16, Queries::FirstChannel() / 8 + lane / 16, key, f), b);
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
      for (int f = 0; f < kFragments; ++f) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Bf16 value =
              values.At(key, Queries::FirstChannel() / 8, 0, f).items[LaneColumn(0) + i % 2];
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
      if (!block.Has(row) || (no_keys && call.merge)) continue;
      // The sum is 0 if every score was -infinity. The softmax is then undefined, so it gives NaN.
      const float sum = sums[half] == 0 ? NAN : sums[half];
      const float factor = no_keys ? 0 : 1 / sum;
      Pair* out = Out(call, block, row);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        out[4 * f] = Pair{{FromFloat<Bf16>(out_[f][2 * half] * factor),
                           FromFloat<Bf16>(out_[f][2 * half + 1] * factor)}};
      }
      if (Lane() % 4 == 0 && Queries::FirstChannel() == 0) {
        LogSum(call, block, row) = no_keys ? -INFINITY : max_[half] * Scale() + logf(sum);
      }
    }
  }

 private:
  using Pair = Pack<Bf16, 2>;

  __device__ static float Scale() { return AttentionScale(kDim); }

  __device__ static int64_t OutToken(const AttentionCall& call, const QueryRows& block, int row) {
    return blockIdx.y * call.queries.tokens + block.Token(row);
  }

  __device__ static float& LogSum(const AttentionCall& call, const QueryRows& block, int row) {
    return call.log_sum[OutToken(call, block, row) * call.queries.heads + block.Head(row)];
  }

  // Returns the address of the two adjacent output channels that this thread holds for query `row`
  // in fragment 0. Each later fragment's pair lies 8 channels further on.
  __device__ static Pair* Out(const AttentionCall& call, const QueryRows& block, int row) {
    return reinterpret_cast<Pair*>(
        call.out.Vector<Bf16>(OutToken(call, block, row), block.Head(row)) +
        Queries::FirstChannel() + LaneColumn(0));
  }

  float out_[kFragments][4];  // The weighted sum of the values, not yet divided by `sum_`.
  float max_[2];              // Each row's largest score so far, before scaling by Scale().
  float sum_[2];              // Each row's sum of softmax weights, over this thread's columns.
};

// A masked token has weight 0, but 0 times NaN or infinity is NaN, which would spoil the output of
// a query that does not attend to that token. So this adds each NaN or infinity in the tile of
// values directly to the outputs of the queries that attend to its token, and then zeroes it in the
// tile. It also acts as the barrier that must follow the loading of the values.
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

// Two warps share the same queries, and each takes half the channels. This adds the other warp's
// partial scores to `scores`.
template <int kFragments>
__device__ inline void AddOtherSlice(Pack<float, 4>* room, float (&scores)[kFragments][4]) {
#pragma unroll
  for (int f = 0; f < kFragments; ++f)
    room[f * kTileThreads + threadIdx.x] = {
        {scores[f][0], scores[f][1], scores[f][2], scores[f][3]}};
  __syncthreads();
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
    const Pack<float, 4> other = room[f * kTileThreads + (threadIdx.x ^ kWarp)];
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[f][i] += other.items[i];
  }
}

// `scores` is for the tile of keys that starts at `first_key`. This gives each evicted key before
// `end` a score that becomes kDroppedScore when it is scaled. The whole warp must call it.
template <int kDim, int kFragments>
__device__ inline void MaskEvicted(const AttentionCall& call, int kv_head, int first_key, int end,
                                   float (&scores)[kFragments][4]) {
#pragma unroll
  for (int first = 0; first < kFragments; first += kWarp / 8) {
    const int key = first_key + 8 * first + Lane();
    const unsigned evicted =
        __ballot_sync(kAllLanes, key < end && call.Drops(kv_head, key)) >> LaneColumn(0);
#pragma unroll
    for (int f = 0; f < kWarp / 8; ++f) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((evicted >> (8 * f + i % 2) & 1) != 0)
          scores[first + f][i] = kDroppedScore / AttentionScale(kDim);
      }
    }
  }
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
    FusedAttention(const AttentionCall call, const KeySplits splits) {
  constexpr int kKeys = Tiles<kDim>::kKeys;
  constexpr int kSlices = Tiles<kDim>::kSlices;
  Tiles<kDim>& tiles = *SharedMemory<Tiles<kDim>>();
  const QueryRows block = BlockRows(call.queries, call.keys.heads, kSlices);
  AttentionMask mask = call.mask;
  mask.within = mask.within.Within(splits.Own());
  tiles.mask.Fill(mask, call.first_query, block);
  if (threadIdx.x == 0) tiles.block = block;
  __syncthreads();
  const KeyRange any = tiles.mask.SeenByAny();
  const KeyRange all = tiles.mask.SeenByAll();
  TileReader<kKeys, kDim> keys(call.keys, block.kv_head, any.begin);
  TileReader<kKeys, kDim> values(call.values, block.kv_head, any.begin);
  typename Tiles<kDim>::Queries queries;
  if (any.empty()) {
    if (call.merge) return;
  } else {
    queries.Load(call.queries, block, tiles.queries);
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
    queries.Multiply(tiles.queries, tiles.keys, scores);
    if constexpr (kSlices > 1) AddOtherSlice(tiles.partial_scores, scores);
    if (call.dropped != nullptr) MaskEvicted<kDim>(call, block.kv_head, key, any.end, scores);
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
  softmax.Store(call, tiles.block, tiles.mask);
}

// Returns into how many ranges to split the keys, so that a call with few queries fills the GPU.
// The answer does not depend on the GPU, and so neither does the rounding.
int64_t SplitCount(const Context& context, const AttentionCall& call, int64_t blocks) {
  constexpr int64_t kWantedBlocks = 264;
  constexpr int64_t kFewestKeys = 256;
  // The keys are not split under a sliding window, because the rounding would then depend on how
  // the span is cut into pieces (PassShape::Stretches()).
  if (call.mask.sliding > 0 || !IsAligned(call.out, sizeof(Chunk))) return 1;
  const int64_t bytes =
      call.queries.tokens * call.queries.heads * (call.queries.dim * sizeof(Bf16) + sizeof(float));
  return std::min({kWantedBlocks / blocks, call.SeenByAny().size() / kFewestKeys,
                   (context.scratch_bytes - kBufferAlignment) / bytes});
}

template <int kDim>
void LaunchFused(const Context& context, const AttentionCall& call) {
  static_assert(sizeof(Tiles<kDim>) <= kMaxSharedBytes);
  const Heads& queries = call.queries;
  const TokenRange seen = call.SeenByAny();
  const KernelCost cost{"attention", 2 * Traffic(queries, call.keys.Tokens(0, seen.size())),
                        4 * ScoreProducts(queries, call.first_query, call.mask)};
  LaunchShape shape{QueryBlockCount(queries, call.keys.heads, Tiles<kDim>::kSlices), kTileThreads,
                    sizeof(Tiles<kDim>)};
  const int64_t count = SplitCount(context, call, shape.grid.x);
  if (count < 2) return Launch(context, cost, shape, FusedAttention<kDim>, call, KeySplits{});

  const int64_t size = DivideUp(seen.size(), count * Tiles<kDim>::kKeys) * Tiles<kDim>::kKeys;
  shape.grid.y = DivideUp(seen.size(), size);
  const int64_t rows = shape.grid.y * queries.tokens;
  const int64_t width = int64_t{queries.heads} * kDim;
  const Matrix outs{context.scratch, Type::kBf16, rows, width, width};
  AttentionCall split = call;
  split.out = AsHeads(outs, queries.heads);
  split.log_sum = static_cast<float*>(Advance(outs.data, AlignUp(outs.bytes())));
  split.merge = false;
  Launch(context, cost, shape, FusedAttention<kDim>, split, KeySplits{seen.begin, size});
  JoinParts(context, call, split.out,
            {split.log_sum, Type::kF32, rows, queries.heads, 1, queries.heads, 1});
}

}  // namespace

bool CanFuse(const AttentionCall& call) {
  return CanMultiplyTiles(call.queries, call.first_query, call.keys) && CanLoadTiles(call.values) &&
         IsAligned(call.out, 2 * sizeof(Bf16));
}

void AttendFused(const Context& context, const AttentionCall& call) {
  WithHeadSize(call.queries.dim, [&](auto dim) { LaunchFused<dim()>(context, call); });
}

}  // namespace kvlab::cuda
