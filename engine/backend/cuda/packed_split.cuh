#pragma once

#include "engine/backend/cuda/packed_reader.cuh"

// One thread block's attention over a range of a packed cache's tokens (a "split"). The kernels
// that come before and after it are in packed_attention.cu.
namespace kvlab::cuda::packed {

// A thread block goes through its split in steps. In each step, each of its warps takes one tile.
inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarp;
inline constexpr int kStepTokens = kWarps * kTileTokens;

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
inline constexpr int kRowPadding = 8;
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

inline int64_t SharedBytes(const Plan& plan) {
  return sizeof(Shared) + sizeof(Sums) * plan.chunks() * plan.ways() +
         sizeof(Bf16) * kHeadsAtOnce * (2 * plan.padded + kRowPadding);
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

}  // namespace kvlab::cuda::packed
