// AddAttentionReceived() on the tensor cores.
//
// Phase one finds each query's softmax denominator, and phase two sums the attention that each key
// receives. In both, a thread block holds 128 vectors (the rows) and multiplies
// them by other vectors (the columns), one tile at a time. The rows are queries in phase one and
// keys in phase two, so that every sum runs along a row.

#include <cmath>
#include <cstdint>

#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/attention_received.cuh"
#include "engine/backend/cuda/attention_tiles.cuh"

namespace kvlab::cuda {
namespace {

template <int kDim>
struct ScoreTiles {
  static constexpr int kColumns = kDim >= 256 ? 32 : 64;
  static constexpr int kFragments = kColumns / 8;
  using Columns = SharedTile<kColumns, kDim>;

  typename WarpRows<kDim>::Room rows;
  Columns columns[2];  // One tile loads while the other is multiplied.
  SharedMask mask;
};

// One query's softmax denominator. It has two fields so that a large maximum costs no precision.
struct alignas(8) Denominator {
  float max;       // The largest score, before scaling by 1 / sqrt(dim).
  float log2_sum;  // log2 of the sum of exp((score - max) / sqrt(dim)).
};

// The softmax denominators of all of a call's queries, laid out as [heads, tokens].
struct Denominators {
  Denominator* data;
  int64_t tokens;

  __device__ Denominator* OfHead(int head) const { return data + head * tokens; }
};

// Returns the factor c for which exp(x / sqrt(kDim)) equals 2^(c x).
template <int kDim>
__device__ inline float ExponentScale() {
  return kLog2E / sqrtf(kDim);
}

// Loads one head of `x` into shared memory, a tile of kColumns tokens at a time. It covers the
// range of tokens that `tiles.mask` lets some row see. For each tile, it calls `visit` with the
// tile's first token, the tile, and whether the mask hides any of the tile from any row. If the
// caller has started asynchronous copies to `tiles.rows`, they finish before the first `visit`. It
// ends with a barrier.
template <int kDim, typename Visit>
__device__ inline void WalkColumns(const Heads& x, int head, ScoreTiles<kDim>& tiles,
                                   const Visit& visit) {
  constexpr int kColumns = ScoreTiles<kDim>::kColumns;
  const KeyRange any = tiles.mask.SeenByAny();
  const KeyRange all = tiles.mask.SeenByAll();
  TileReader<kColumns, kDim> reader(x, head, any.begin);
  if (!any.empty()) reader.Load(x, any.end - any.begin, tiles.columns[0]);
  CommitCopies();
  for (int first = any.begin, turn = 0; first < any.end; first += kColumns, turn ^= 1) {
    WaitForCopies<0>();
    __syncthreads();  // This tile is loaded, and no thread still reads the previous one.
    const int next = first + kColumns;
    if (next < any.end) {
      reader.Load(x, any.end - next, tiles.columns[turn ^ 1]);
      CommitCopies();
    }
    visit(first, tiles.columns[turn], first < all.begin || next > all.end);
  }
  __syncthreads();
}

// The running maximum and sum of one query's softmax, over the keys that one thread handles. A NaN
// score leaves `max` unchanged, but Weight() returns NaN for it, so `sum` becomes NaN.
template <int kDim>
struct LaneSoftmax {
  float max = -INFINITY;
  float sum = 0;

  __device__ float Weight(float score) const {
    return FastExp2((score - (max == -INFINITY ? 0 : max)) * ExponentScale<kDim>());
  }

  // Sets `max` to `larger`, which must not be smaller, and rescales `sum` to match.
  __device__ void RaiseMax(float larger) {
    const float earlier = max;
    max = larger;
    sum *= Weight(earlier);
  }

  template <int kFragments>
  __device__ void Add(const float (&scores)[kFragments][4], int half) {
    float largest = max;
#pragma unroll
    for (const auto& fragment : scores) {
      largest = fmaxf(largest, fmaxf(fragment[2 * half], fragment[2 * half + 1]));
    }
    RaiseMax(largest);
    float added = 0;
#pragma unroll
    for (const auto& fragment : scores) {
      added += Weight(fragment[2 * half]) + Weight(fragment[2 * half + 1]);
    }
    sum += added;
  }

  // Combines the results of the four threads that share a query. The whole warp must call it.
  __device__ Denominator Finish() {
    RaiseMax(WarpMax<4>(max));
    return {max, log2f(WarpSum<4>(sum))};
  }
};

template <int kDim>
__global__ void __launch_bounds__(kTileThreads, 1)
    FindDenominators(const ReceivedCall call, const Denominators denominators) {
  using Tiles = ScoreTiles<kDim>;
  Tiles& tiles = *SharedMemory<Tiles>();
  const QueryRows block = BlockRows(call.queries, call.keys.heads);
  WarpRows<kDim> rows;
  rows.Load(call.queries, block, tiles.rows);
  LaneSoftmax<kDim> softmax[2];
  if (call.sinks != nullptr && Lane() % 4 == 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      softmax[half] = {call.sinks[block.Head(LaneRow(half))] / AttentionScale(kDim), 1};
    }
  }
  const auto add_keys = [&](int first, typename Tiles::Columns& keys, bool edge) {
    float scores[Tiles::kFragments][4];
    rows.Multiply(tiles.rows, keys, scores);
    if (edge) tiles.mask.Apply(first, scores);
    softmax[0].Add(scores, 0);
    softmax[1].Add(scores, 1);
  };
#pragma unroll 1
  for (int copy = 0; copy < CopyCount(call); ++copy) {
    const AttentionCall scores = ScoresOfCopy(call, copy);
    tiles.mask.Fill(scores.mask, call.first_query, block);
    __syncthreads();
    WalkColumns(scores.keys, block.kv_head, tiles, add_keys);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Denominator denominator = softmax[half].Finish();
    const int row = LaneRow(half);
    if (!block.Has(row) || Lane() % 4 != 0) continue;
    denominators.OfHead(block.Head(row))[block.Token(row)] = denominator;
  }
}

// Adds to `sums` the attention that this thread's two keys receive from the tile `queries`, which
// starts at query number `first`. `last` is the last query that has an entry in `denominators`.
// `edge` must be set if the mask hides any of the thread block's keys from any of these queries.
template <int kDim>
__device__ inline void AddQueries(ScoreTiles<kDim>& tiles, WarpRows<kDim>& rows,
                                  typename ScoreTiles<kDim>::Columns& queries, int first, int last,
                                  bool edge, const Denominator* denominators, float (&sums)[2]) {
  constexpr int kFragments = ScoreTiles<kDim>::kFragments;
  Denominator own[kFragments][2];  // Loaded early, to overlap with the matrix product.
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
#pragma unroll
    for (int i = 0; i < 2; ++i) own[f][i] = denominators[min(first + LaneColumn(f) + i, last)];
  }
  float scores[kFragments][4];
  rows.Multiply(tiles.rows, queries, scores);
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Denominator& denominator = own[f][i % 2];
      scores[f][i] =
          (scores[f][i] - denominator.max) * ExponentScale<kDim>() - denominator.log2_sum;
    }
  }
  // Masking comes last, so that a NaN denominator cannot spoil the sums of masked tokens.
  if (edge) tiles.mask.Apply(first, scores);
  float added[2] = {};
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
#pragma unroll
    for (int i = 0; i < 4; ++i) added[i / 2] += FastExp2(scores[f][i]);
  }
  sums[0] += added[0];
  sums[1] += added[1];
}

// Sums the attention that each key in `tokens` receives. blockIdx.x selects 128 keys and blockIdx.y
// the KV head, so that thread blocks that run at the same time read the same queries.
template <int kDim>
__global__ void __launch_bounds__(kTileThreads, 1)
    SumReceived(const AttentionCall call, const TokenRange tokens, const Denominators denominators,
                double* sums) {
  using Tiles = ScoreTiles<kDim>;
  Tiles& tiles = *SharedMemory<Tiles>();
  const auto first_key = static_cast<int>(tokens.begin + int64_t{blockIdx.x} * kTileRows);
  // The rows here are keys. QueryRows can index them too, if given one query head per KV head.
  const QueryRows block{static_cast<int>(blockIdx.y), 1, first_key,
                        min(kTileRows, static_cast<int>(tokens.end) - first_key)};
  if (const auto row = static_cast<int>(threadIdx.x); row < kTileRows) {
    const TokenRange seeing = QueriesSeeing(call, block.Token(row));
    tiles.mask.rows[row] = {static_cast<int>(seeing.begin), static_cast<int>(seeing.end)};
  }
  __syncthreads();
  if (tiles.mask.SeenByAny().empty()) return;
  WarpRows<kDim> rows;
  rows.Load(call.keys, block, tiles.rows);

  const int group = call.queries.heads / call.keys.heads;
  const int last = static_cast<int>(call.queries.tokens) - 1;
  double totals[2] = {};
  for (int head = block.kv_head * group; head < (block.kv_head + 1) * group; ++head) {
    const Denominator* of_head = denominators.OfHead(head);
    float from_head[2] = {};
    WalkColumns(call.queries, head, tiles,
                [&](int first, typename Tiles::Columns& queries, bool edge) {
                  AddQueries(tiles, rows, queries, first, last, edge, of_head, from_head);
                });
    totals[0] += from_head[0];
    totals[1] += from_head[1];
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const double total = WarpSum<4>(totals[half]);
    const int row = LaneRow(half);
    if (!block.Has(row) || Lane() % 4 != 0) continue;
    sums[block.kv_head * call.keys.tokens + block.Token(row)] += total;
  }
}

template <int kDim>
void LaunchPhases(const Context& context, const ReceivedCall& call) {
  constexpr int64_t kSharedBytes = sizeof(ScoreTiles<kDim>);
  static_assert(kSharedBytes <= kMaxSharedBytes);
  const Denominators denominators{static_cast<Denominator*>(context.scratch), call.queries.tokens};
  const auto cost = [](std::string_view name, const AttentionCall& scores) {
    return KernelCost{name,
                      Traffic(scores.queries, scores.keys.Tokens(0, scores.SeenByAny().size())),
                      2 * ScoreProducts(scores.queries, scores.first_query, scores.mask)};
  };
  Launch(context,
         cost("attention denominators",
              {call.queries, call.first_query, call.keys, {}, {.sliding = call.sliding}}),
         {QueryBlockCount(call.queries, call.keys.heads), kTileThreads, kSharedBytes},
         FindDenominators<kDim>, call, denominators);
  for (int copy = 0; copy < CopyCount(call); ++copy) {
    const AttentionCall counted = ScoresOfCopy(call, copy, call.counted);
    const TokenRange tokens = counted.SeenByAny();
    if (tokens.size() == 0) continue;
    const dim3 grid(DivideUp(tokens.size(), kTileRows), call.keys.heads);
    Launch(context, cost("attention received", counted), {grid, kTileThreads, kSharedBytes},
           SumReceived<kDim>, counted, tokens, denominators, call.sums);
  }
}

}  // namespace

bool CanFuse(const ReceivedCall& call) {
  return CanMultiplyTiles(call.queries, call.first_query, call.keys) &&
         (CopyCount(call) == 1 || CanLoadTiles(call.recent_keys));
}

void AddReceivedFused(const Context& context, const ReceivedCall& call) {
  const int64_t most = context.scratch_bytes / (call.queries.heads * int64_t{sizeof(Denominator)});
  if (most == 0) Check(cudaErrorMemoryAllocation, "fitting one token's attention into the scratch");
  ForEachQueryPart(call, most, [&](const ReceivedCall& part) {
    WithHeadSize(call.queries.dim, [&](auto dim) { LaunchPhases<dim()>(context, part); });
  });
}

}  // namespace kvlab::cuda
