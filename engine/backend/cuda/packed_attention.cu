// One token's attention over a packed cache, in four kernels. The cache stores each vector as
// "columns", its coordinates after any transform (see HeadFormat). The first kernel transforms each
// query so that it can be multiplied by the keys' columns. In the second, each thread block attends
// over one range of tokens (a "split") of one KV head, for up to kHeadsAtOnce of its query heads.
// The third merges the splits, and the last turns the weighted sum of the values' columns back into
// a vector.

#include <algorithm>

#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/packed_reader.cuh"

namespace kvlab::cuda {
namespace packed {
namespace {

// A thread block goes through its split in steps. In each step, each of its warps takes one tile.
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kStepTokens = kWarps * kTileTokens;
// If each multiprocessor runs two thread blocks at once, this many make nearly 8 full waves on an
// RTX 3080 (68 multiprocessors), and exactly 4 on an H200 (132).
constexpr int64_t kMostBlocks = 1056;
// Every split but the last has at least this many steps, since setting up a thread block costs
// about as much as one step.
constexpr int64_t kFewestSteps = 2;

// The sizes of a call, and its arrays in the scratch memory.
struct Plan {
  // The trellis grid subtracts one of several fitted mean vectors from a key before coding it, so a
  // transformed query has three parts. The first `padded` numbers multiply a key's stored columns.
  // The next `padded` multiply those channels of the key's mean vector that RoPE rotates. The rest
  // are the query's dot products with each mean vector, over the channels that RoPE does not
  // rotate.
  __host__ __device__ int query_size() const { return 2 * padded + kMostMeans; }
  // For each query head, a split's result holds the weighted sum of the values' columns, the total
  // attention to the tokens that chose each of the values' means, and the log of the softmax's
  // denominator.
  __host__ __device__ int partial_size() const { return padded + kMostMeans + 1; }
  // After the splits are merged, a head's result holds the weighted sum of the values' columns, the
  // total attention for each mean, and two weights. The first weight multiplies what `call.out`
  // already holds, and the second multiplies this call's attention output.
  __host__ __device__ int merged_size() const { return padded + kMostMeans + 2; }
  // The values' columns are divided among the warps in chunks of kChunk. If there are fewer chunks
  // than warps, ways() warps take the same chunk, each for different tiles of a step.
  __host__ __device__ int chunks() const { return padded / kChunk; }
  __host__ __device__ int ways() const { return chunks() < kWarps ? kWarps / chunks() : 1; }

  int group;   // The query heads that share a KV head.
  int padded;  // The head size, rounded up to whole chunks.
  int first_tile;
  int end_tile;
  int split_tiles;
  int splits;
  float* queries;   // [heads, query_size()]
  float* merged;    // [heads, merged_size()]
  float* partials;  // [heads, splits, partial_size()]
};

// A [32, kHeadsAtOnce] matrix of sums, in the layout in which a Chunk's matrix products spread it
// over a warp. A lane's element i of half m is [m][lane].items[i], and RowOf() and HeadOf() give
// its place in the matrix.
using Sums = Pack<float, 4>[2][kWarp];

// A row of bf16 is padded so that the rows of the query heads start in different banks.
constexpr int kRowPadding = 8;
using Weights = Bf16[kHeadsAtOnce][kStepTokens + kRowPadding];

// Shared memory starts with this. The sums of the values' columns and then the queries follow it.
struct Shared {
  Chunk chunks[kWarps];
  Weights weights;
  Weights scaled_weights;  // Each is multiplied by the scale of its token's value.
  LevelTables key_levels;
  LevelTables value_levels;
  const uint32_t* value_tiles[kWarps];  // Those of the current step.
  float mean_scores[kMostMeans][kHeadsAtOnce];
  float of_warps[kWarps][kHeadsAtOnce];
};

int64_t SharedBytes(const Plan& plan) {
  return sizeof(Shared) + sizeof(Sums) * plan.chunks() * plan.ways() +
         sizeof(Bf16) * kHeadsAtOnce * (2 * plan.padded + kRowPadding);
}

// Writes the transformed queries, whose three parts Plan describes. For one query head, each thread
// block computes kChunk numbers of each of the first two parts, and a share of the third. Each
// number of the first part is a sum over the query's channels, which the warps divide among them.
__global__ void __launch_bounds__(kThreads)
    PrepareQuery(const PackedAttentionCall call, const Plan plan) {
  const auto head = static_cast<int>(blockIdx.x);
  const HeadFormat& format = call.keys.formats[head / plan.group];
  const int dim = format.dim;
  const int pairs = format.pairs;
  float* parts = SharedMemory<float>();  // [kWarps, kChunk]
  float* query = parts + kThreads;
  for (int i = threadIdx.x; i < dim; i += kThreads)
    query[i] = AttentionScale(dim) * LoadElement(call.queries, 0, head, i);
  __syncthreads();
  const int j = static_cast<int>(blockIdx.y) * kChunk + OwnLane();
  float sum = format.back == nullptr && j < dim && OwnWarp() == 0 ? query[j] : 0;
  if (format.back != nullptr && j < format.columns) {
#pragma unroll 16
    for (int i = OwnWarp(); i < dim; i += kWarps) sum += query[i] * format.back[i * dim + j];
  }
  parts[threadIdx.x] = sum;
  __syncthreads();
  float* out = plan.queries + head * plan.query_size();
  if (OwnWarp() == 0) {
    for (int other = 1; other < kWarps; ++other) sum += parts[other * kChunk + OwnLane()];
    out[j] = sum;
    const int pair = j / kChunk * 16 + j % 16;
    out[plan.padded + j] = pair < pairs ? query[pair + j % kChunk / 16 * pairs] : 0;
  }
  for (int mean = blockIdx.y * kWarps + OwnWarp(); mean < kMostMeans; mean += gridDim.y * kWarps) {
    sum = 0;
    for (int i = 2 * pairs + OwnLane(); mean < format.mean_count && i < dim; i += kWarp)
      sum += query[i] * format.means[mean * dim + i];
    sum = WarpSum(sum);
    if (OwnLane() == 0) out[2 * plan.padded + mean] = sum;
  }
}

// What the trellis grid stores for each token besides its codes: the index in HeadFormat::means of
// the mean that was subtracted from its vector, and its scale. Other grids leave the defaults.
struct TokenHeader {
  TokenHeader() = default;
  // Reads the index of the mean, and the scale, for this lane's token of `tile`.
  __device__ TokenHeader(const HeadFormat& format, const uint32_t* tile) {
    if (format.packing != Packing::kTrellis) return;
    mean = trellis::MeanOf(format.trellis, tile, OwnLane());
    scale = trellis::ScaleOf(format.trellis, tile, OwnLane());
  }

  __device__ TokenHeader OfLane(int lane) const {
    TokenHeader other;
    other.mean = __shfl_sync(kAllLanes, mean, lane);
    other.scale = __shfl_sync(kAllLanes, scale, lane);
    return other;
  }

  int mean = 0;
  float scale = 1;
};

// The online softmax of one thread block. Each thread has the state of two query heads.
class Split {
 public:
  __device__ Split(const PackedAttentionCall& call, const Plan& plan)
      : call_(call),
        plan_(plan),
        keys_(call.keys.formats[blockIdx.y]),
        values_(call.values.formats[blockIdx.y]),
        shared_(*SharedMemory<Shared>()) {
    for (int i = threadIdx.x; i < kHeadsAtOnce * plan.query_size(); i += kThreads) {
      const int head = i / plan.query_size();
      const int j = i % plan.query_size();
      const float x = head < heads() ? plan.queries[first_head() * plan.query_size() + i] : 0;
      if (j < 2 * plan.padded) {
        Query(head)[j] = FromFloat<Bf16>(x);
      } else {
        shared_.mean_scores[j - 2 * plan.padded][head] = x;
      }
    }
    shared_.key_levels.Fill(keys_.trellis.magnitudes);
    shared_.value_levels.Fill(values_.trellis.magnitudes);
    for (int part = OwnWarp(); part < plan.chunks() * plan.ways(); part += kWarps)
      column_sums()[part][0][OwnLane()] = column_sums()[part][1][OwnLane()] = {};
    __syncthreads();
  }

  // Finds this warp's tile of keys for the step that starts at the tile `first`, and prefetches it.
  __device__ void Approach(int first) {
    next_key_tile_ = call_.keys.Tile(keys_, (first + OwnWarp()) * kTileTokens);
    PrefetchTile(keys_, next_key_tile_);
  }

  // Attends over `count` tiles, at most kWarps, from the tile `first` on. `end` is one past the
  // index of the split's last tile.
  __device__ void Step(int first, int count, int end) {
    const int token = (first + OwnWarp()) * kTileTokens;
    const bool present = OwnWarp() < count;
    const uint32_t* value_tile = present ? call_.values.Tile(values_, token) : nullptr;
    const TokenHeader header = present ? TokenHeader(values_, value_tile) : TokenHeader();
    if (present) PrefetchTile(values_, value_tile);
    const uint32_t* key_tile = next_key_tile_;
    if (first + OwnWarp() + kWarps < end) Approach(first + kWarps);
    float scores[2][4] = {};
    if (present) Score(key_tile, token, scores);
    ForSums([&](int m, int i) {
      const int own = token + TokenIn(RowOf(m, i));
      if (!present || own < static_cast<int>(call_.tokens.begin) ||
          own >= static_cast<int>(call_.tokens.end))
        scores[m][i] = -INFINITY;
    });
    float factors[2];
    RaiseMaxima(scores, factors);
    if (OwnLane() == 0) shared_.value_tiles[OwnWarp()] = value_tile;
    if (present) Weigh(header, scores);
    __syncthreads();
    AddValues(first, count, factors);
  }

  __device__ void Store() {
    __syncthreads();
    Sums* mean_sums = reinterpret_cast<Sums*>(shared_.chunks);
    ForSums([&](int m, int i) { mean_sums[OwnWarp()][m][OwnLane()].items[i] = mean_sums_[m][i]; });
    float totals[2] = {sums_[0], sums_[1]};
    OverBlock(totals, [](float x, float y) { return x + y; });
    // Adds up `count` partial sums that lie `stride` apart in `parts`, and divides them by the
    // softmax's denominator. For each query head, the quotients go into this split's result,
    // Partial(), from element `first` on.
    const auto write = [&](const Sums* parts, int count, int stride, int first) {
      ForSums([&](int m, int i) {
        float sum = 0;
        for (int part = 0; part < count; ++part) sum += parts[part * stride][m][OwnLane()].items[i];
        if (HeadOf(i) < heads()) Partial(HeadOf(i))[first + RowOf(m, i)] = sum / totals[i % 2];
      });
    };
    for (int chunk = OwnWarp(); chunk < plan_.chunks(); chunk += kWarps)
      write(column_sums() + chunk, plan_.ways(), plan_.chunks(), chunk * kChunk);
    if (OwnWarp() > 0) return;
    write(mean_sums, kWarps, 1, plan_.padded);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (OwnLane() < 4 && HeadOf(i) < heads())
        Partial(HeadOf(i))[plan_.partial_size() - 1] = maxima_[i] + logf(totals[i]);
    }
  }

 private:
  // A warp's matrix product has 32 rows, which stand for tokens or for columns of the values, and a
  // column for each query head. These give the row and the query head of the element that this lane
  // holds as [m][i].
  __device__ static int RowOf(int m, int i) { return 16 * m + OwnLane() / 4 + i / 2 * 8; }
  __device__ static int HeadOf(int i) { return OwnLane() % 4 * 2 + i % 2; }

  template <typename Body>
  __device__ static void ForSums(const Body& body) {
#pragma unroll
    for (int i = 0; i < 8; ++i) body(i / 4, i % 4);
  }

  // Like ForSums(), but also passes the header of the element's token, from the lane that has it.
  template <typename Body>
  __device__ static void ForRows(const TokenHeader& header, const Body& body) {
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const TokenHeader own = header.OfLane(TokenIn(RowOf(row / 2, row % 2 * 2)));
      body(row / 2, row % 2 * 2, own);
      body(row / 2, row % 2 * 2 + 1, own);
    }
  }

  __device__ int first_head() const { return blockIdx.y * plan_.group + blockIdx.z * kHeadsAtOnce; }
  __device__ int heads() const { return plan_.group - static_cast<int>(blockIdx.z) * kHeadsAtOnce; }
  __device__ Chunk& chunk() const { return shared_.chunks[OwnWarp()]; }
  __device__ Sums* column_sums() const { return reinterpret_cast<Sums*>(&shared_ + 1); }
  __device__ Bf16* Query(int head) const {
    return reinterpret_cast<Bf16*>(column_sums() + plan_.chunks() * plan_.ways()) +
           head * (2 * plan_.padded + kRowPadding);
  }
  __device__ float* Partial(int head) const {
    return plan_.partials +
           (int64_t{first_head() + head} * plan_.splits + blockIdx.x) * plan_.partial_size();
  }
  __device__ static const uint32_t* AsPairs(const Bf16* row) {
    return reinterpret_cast<const uint32_t*>(row);
  }

  __device__ static void PrefetchTile(const HeadFormat& format, const uint32_t* tile) {
    constexpr int kLineWords = 32;
    for (int word = OwnLane() * kLineWords; word < format.tile_words; word += kWarp * kLineWords)
      Prefetch(tile + word);
  }

  // Reduces `x` over the thread block with `combine`, separately for each query head. x[i] is this
  // thread's number for the query head HeadOf(i), and is replaced by that head's result.
  template <typename Combine>
  __device__ void OverBlock(float (&x)[2], const Combine& combine) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      for (int gap = 4; gap < kWarp; gap *= 2)
        x[i] = combine(x[i], __shfl_xor_sync(kAllLanes, x[i], gap));
      if (OwnLane() < 4) shared_.of_warps[OwnWarp()][HeadOf(i)] = x[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      x[i] = shared_.of_warps[0][HeadOf(i)];
      for (int other = 1; other < kWarps; ++other)
        x[i] = combine(x[i], shared_.of_warps[other][HeadOf(i)]);
    }
  }

  __device__ void Score(const uint32_t* tile, int token, float (&scores)[2][4]) {
    const TokenHeader header(keys_, tile);
    const Bf16* query = Query(OwnLane() / 4);
    ChunkReader(call_.keys, keys_, shared_.key_levels, chunk())
        .ForEach(
            0, keys_.columns, kChunk,
            [&](int first) {
              return ChunkPlace{tile, token, first};
            },
            [&](int first) { chunk().AddOverColumns(AsPairs(query + first), scores); });
    if (keys_.packing != Packing::kTrellis) return;
    ForRows(header, [&](int m, int i, const TokenHeader& own) {
      scores[m][i] = scores[m][i] * own.scale + shared_.mean_scores[own.mean][HeadOf(i)];
    });
    for (int first = 0; keys_.mean_count > 0 && first < keys_.pairs; first += kChunk / 2) {
      chunk().RotateMeans(keys_, header.mean, static_cast<int>(call_.keys.origin) + token, first);
      chunk().AddOverColumns(AsPairs(query + plan_.padded + 2 * first), scores);
    }
  }

  // Updates each head's largest score, and gives the `factors` by which earlier sums must shrink.
  __device__ void RaiseMaxima(const float (&scores)[2][4], float (&factors)[2]) {
    float maxima[2] = {maxima_[0], maxima_[1]};
    ForSums([&](int m, int i) { maxima[i % 2] = fmaxf(maxima[i % 2], scores[m][i]); });
    OverBlock(maxima, [](float x, float y) { return fmaxf(x, y); });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      factors[i] = __expf(maxima_[i] - maxima[i]);
      maxima_[i] = maxima[i];
      sums_[i] *= factors[i];
    }
    ForSums([&](int m, int i) { mean_sums_[m][i] *= factors[i % 2]; });
  }

  __device__ void Weigh(const TokenHeader& header, const float (&scores)[2][4]) {
    ForRows(header, [&](int m, int i, const TokenHeader& own) {
      const float weight = __expf(scores[m][i] - maxima_[i % 2]);
      const int place = OwnWarp() * kTileTokens + RowOf(m, i);
      const Bf16 rounded = shared_.weights[HeadOf(i)][place] = FromFloat<Bf16>(weight);
      shared_.scaled_weights[HeadOf(i)][place] = FromFloat<Bf16>(ToFloat(rounded) * own.scale);
      sums_[i % 2] += ToFloat(rounded);
    });
    if (values_.mean_count == 0) return;
    chunk().MarkMeans(header.mean);
    chunk().AddOverSlots(AsPairs(&shared_.weights[OwnLane() / 4][OwnWarp() * kTileTokens]),
                         mean_sums_);
  }

  __device__ void AddValues(int first_tile, int count, const float (&factors)[2]) {
    for (int part = OwnWarp(); part < plan_.chunks() * plan_.ways(); part += kWarps) {
      const int first = part % plan_.chunks() * kChunk;
      if (first >= values_.columns) continue;
      Sums& kept = column_sums()[part];
      float sums[2][4];
      ForSums([&](int m, int i) { sums[m][i] = kept[m][OwnLane()].items[i] * factors[i % 2]; });
      ChunkReader(call_.values, values_, shared_.value_levels, chunk())
          .ForEach(
              part / plan_.chunks(), count, plan_.ways(),
              [&](int i) {
                return ChunkPlace{shared_.value_tiles[i], (first_tile + i) * kTileTokens, first};
              },
              [&](int i) {
                chunk().AddOverSlots(
                    AsPairs(&shared_.scaled_weights[OwnLane() / 4][i * kTileTokens]), sums);
              });
      ForSums([&](int m, int i) { kept[m][OwnLane()].items[i] = sums[m][i]; });
    }
  }

  const PackedAttentionCall& call_;
  const Plan& plan_;
  const HeadFormat& keys_;
  const HeadFormat& values_;
  Shared& shared_;
  const uint32_t* next_key_tile_ = nullptr;
  float maxima_[2] = {-INFINITY, -INFINITY};
  float sums_[2] = {};          // The sums of this thread's own softmax weights.
  float mean_sums_[2][4] = {};  // The attention that this warp's tiles give each value mean.
};

__global__ void __launch_bounds__(kThreads, 2)
    AttendOverSplit(const PackedAttentionCall call, const Plan plan) {
  Split split(call, plan);
  const int begin = plan.first_tile + static_cast<int>(blockIdx.x) * plan.split_tiles;
  const int end = min(begin + plan.split_tiles, plan.end_tile);
  if (begin + OwnWarp() < end) split.Approach(begin);
  for (int tile = begin; tile < end; tile += kWarps) split.Step(tile, min(kWarps, end - tile), end);
  split.Store();
}

// Merges the splits' results. Each thread block computes 32 elements of one head's merged result,
// one for each lane, and its warps divide the splits among them. The lanes each sum the softmax's
// denominator separately, along with their element.
__global__ void __launch_bounds__(kThreads)
    MergeSplits(const PackedAttentionCall call, const Plan plan) {
  const auto head = static_cast<int>(blockIdx.x);
  const int size = plan.partial_size();
  const float* partials = plan.partials + int64_t{head} * plan.splits * size;
  const int j = static_cast<int>(blockIdx.y) * kChunk + OwnLane();
  float max = -INFINITY;
#pragma unroll 8
  for (int split = OwnLane(); split < plan.splits; split += kWarp)
    max = fmaxf(max, partials[(split + 1) * size - 1]);
  max = WarpMax(max);
  Pack<float, 2> sums = {};  // The weighted sum of the number, and the sum of the weights.
#pragma unroll 8
  for (int split = OwnWarp(); split < plan.splits; split += kWarps) {
    const float weight = __expf(partials[(split + 1) * size - 1] - max);
    sums.items[0] += weight * partials[split * size + j];
    sums.items[1] += weight;
  }
  auto* parts = SharedMemory<Pack<float, 2>>();
  parts[threadIdx.x] = sums;
  __syncthreads();
  if (OwnWarp() > 0) return;
  for (int other = 1; other < kWarps; ++other) {
    for (int i = 0; i < 2; ++i) sums.items[i] += parts[other * kChunk + OwnLane()].items[i];
  }
  float* merged = plan.merged + head * plan.merged_size();
  merged[j] = sums.items[0] / sums.items[1];
  if (j > 0) return;
  const MergeWeights weights(call.log_sum[head], max + logf(sums.items[1]));
  merged[size - 1] = weights.first;
  merged[size] = weights.second;
  call.log_sum[head] = weights.log_sum;
}

// Each warp computes one channel of one query head's output, from that head's merged splits. It
// stores a weighted sum of this result and the number that is already in `call.out`.
__global__ void __launch_bounds__(kThreads)
    WriteOutput(const PackedAttentionCall call, const Plan plan) {
  const auto head = static_cast<int>(blockIdx.x);
  const HeadFormat& format = call.values.formats[head / plan.group];
  const float* merged = plan.merged + head * plan.merged_size();
  const int i = static_cast<int>(blockIdx.y) * kWarps + OwnWarp();
  if (i >= format.dim) return;
  float sum = format.back == nullptr && OwnLane() == 0 ? merged[i] : 0;
#pragma unroll 8
  for (int j = OwnLane(); format.back != nullptr && j < format.columns; j += kWarp)
    sum += format.back[i * format.dim + j] * merged[j];
  if (OwnLane() < format.mean_count)
    sum += format.means[OwnLane() * format.dim + i] * merged[plan.padded + OwnLane()];
  sum = WarpSum(sum);
  const float* weights = merged + plan.padded + kMostMeans;
  float& out = call.out[head * format.dim + i];
  if (OwnLane() == 0) out = weights[0] * out + weights[1] * sum;
}

__global__ void __launch_bounds__(kThreads)
    MergeRows(const Heads part, const float* part_log_sum, float* out, float* log_sum) {
  const int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp;
  if (row >= part.tokens * part.heads) return;
  const MergeWeights weights(log_sum[row], part_log_sum[row]);
  __syncwarp();
  for (int i = OwnLane(); i < part.dim; i += kWarp) {
    const float other = LoadElement(part, row / part.heads, static_cast<int>(row % part.heads), i);
    out[row * part.dim + i] = weights.first * out[row * part.dim + i] + weights.second * other;
  }
  if (OwnLane() == 0) log_sum[row] = weights.log_sum;
}

Plan MakePlan(const Context& context, const PackedAttentionCall& call) {
  const int heads = call.queries.heads;
  Plan plan{.group = heads / call.keys.heads,
            .padded = static_cast<int>(DivideUp(call.keys.dim, kChunk) * kChunk),
            .first_tile = static_cast<int>(call.tokens.begin / kTileTokens),
            .end_tile = static_cast<int>(DivideUp(call.tokens.end, kTileTokens)),
            .queries = static_cast<float*>(context.scratch)};
  plan.merged = plan.queries + heads * plan.query_size();
  plan.partials = plan.merged + heads * plan.merged_size();
  const int64_t room = context.scratch_bytes / int64_t{sizeof(float)} / heads - plan.query_size() -
                       plan.merged_size();
  const int64_t most = std::min(DivideUp(kMostBlocks, call.keys.heads), room / plan.partial_size());
  if (most < 1) Check(cudaErrorMemoryAllocation, "laying out a packed cache's scratch");
  const int64_t tiles = plan.end_tile - plan.first_tile;
  plan.split_tiles =
      static_cast<int>(std::max(DivideUp(DivideUp(tiles, kWarps), most), kFewestSteps) * kWarps);
  plan.splits = static_cast<int>(DivideUp(tiles, plan.split_tiles));
  return plan;
}

}  // namespace
}  // namespace packed

void AttendPacked(const Context& context, const PackedAttentionCall& call) {
  const packed::Plan plan = packed::MakePlan(context, call);
  const auto by_head = [&](int64_t blocks, int64_t shared_floats) {
    return LaunchShape{dim3(call.queries.heads, blocks), dim3(packed::kThreads),
                       shared_floats * int64_t{sizeof(float)}};
  };
  const dim3 splits(plan.splits, call.keys.heads, DivideUp(plan.group, packed::kHeadsAtOnce));
  const int64_t tokens = call.tokens.size();
  const double table_bytes = sizeof(float) * call.keys.heads * call.keys.dim * call.keys.dim;
  const double partial_bytes =
      sizeof(float) * call.queries.heads * plan.splits * plan.partial_size();
  const KernelCost cost{
      "packed attention", call.keys.Bytes(tokens) + call.values.Bytes(tokens),
      4.0 * tokens * call.keys.heads * plan.padded * splits.z * packed::kHeadsAtOnce};
  Launch(context, {"packed queries", table_bytes},
         by_head(plan.chunks(), packed::kThreads + plan.padded), packed::PrepareQuery, call, plan);
  Launch(context, cost, {splits, dim3(packed::kThreads), packed::SharedBytes(plan)},
         packed::AttendOverSplit, call, plan);
  static_assert(kMostMeans == packed::kChunk);
  Launch(context, {"packed splits", partial_bytes},
         by_head(plan.chunks() + 1, 2 * packed::kThreads), packed::MergeSplits, call, plan);
  Launch(context, {"packed outputs", table_bytes},
         by_head(DivideUp(call.keys.dim, packed::kWarps), 0), packed::WriteOutput, call, plan);
}

void MergeAttention(const Context& context, const Heads& part, const float* part_log_sum,
                    float* out, float* log_sum) {
  Launch(context, {"MergeAttention", Traffic(part) + 2 * sizeof(float) * Numbers(part)},
         {dim3(DivideUp(part.tokens * part.heads, packed::kWarps)), dim3(packed::kThreads)},
         packed::MergeRows, part, part_log_sum, out, log_sum);
}

}  // namespace kvlab::cuda
