// One token's attention over a packed cache. No vector is ever decoded in full. Instead each query
// is transformed once, so that it can be multiplied by the keys' stored columns, and the weighted
// sum of the values' columns is transformed back once.

#include <algorithm>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/scratch.h"
#include "engine/backend/cpu/simd.h"
#include "engine/backend/tile_coder.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/packed_attention.cc"
#include <hwy/foreach_target.h>
// foreach_target.h compiles this file once for each instruction set. It must precede highway.h.
#include <hwy/highway.h>

#include "engine/backend/cpu/column_reader-inl.h"
#include "engine/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

// Splits the tokens into ranges ("splits"), attends over each with all heads, and merges those.
// The splits do not depend on the number of threads, so neither does the result.
class PackedAttention {
 public:
  explicit PackedAttention(const PackedAttentionCall& call)
      : call_(call),
        dim_(call.queries.dim),
        heads_(call.queries.heads),
        group_(heads_ / call.keys.heads),
        pairs_(call.keys.formats[0].mean_count > 0 ? call.keys.formats[0].pairs : 0),
        first_tile_(call.tokens.begin / kTileTokens),
        tiles_((call.tokens.end - 1) / kTileTokens + 1 - first_tile_),
        splits_(std::clamp<int64_t>(tiles_ / kFewestTiles, 1, kMostSplits)) {
    thread_local cpu::Scratch shared;
    mean_terms_ = shared.Floats(heads_ * (dim_ + kMostMeans * terms() + splits_ * partial()));
    queries_ = mean_terms_ + heads_ * kMostMeans * terms();
    partials_ = queries_ + heads_ * dim_;
  }

  // Every thread of an OpenMP team calls this.
  void Share() const {
#pragma omp for schedule(static)
    for (int head = 0; head < heads_; ++head) Prepare(head);
#pragma omp for schedule(dynamic)
    for (int64_t split = 0; split < splits_; ++split) AttendOver(split);
#pragma omp for schedule(static) nowait
    for (int head = 0; head < heads_; ++head) Finish(head);
  }

  bool worth_threads() const {
    return tiles_ * heads_ * dim_ > 4096 || heads_ * dim_ * dim_ > 16384;
  }

 private:
  static constexpr int64_t kFewestTiles = 16;
  static constexpr int64_t kMostSplits = 256;

  // A key is stored relative to one of a few mean vectors, which are fitted before RoPE. A query's
  // dot product with such a mean, rotated to the key's position, is a weighted sum of the cosines
  // and sines of the key's RoPE angles, plus a constant. Terms() returns the weights and then the
  // constant, for one query head and one mean. terms() is their count, after padding with zeros to
  // whole SIMD vectors.
  int64_t terms() const { return (2 * pairs_ / kLanes + 1) * kLanes; }
  float* Terms(int64_t head, int mean) const {
    return mean_terms_ + (head * kMostMeans + mean) * terms();
  }
  // Returns the size of one split's result for one query head. It holds the weighted sum of the
  // values' columns, the total attention to the tokens that chose each of the values' means, and
  // the log of the softmax's denominator.
  int64_t partial() const { return dim_ + kMostMeans + 1; }
  float* Partial(int64_t split, int head) const {
    return partials_ + (split * heads_ + head) * partial();
  }

  void Prepare(int head) const {
    const HeadFormat& format = call_.keys.formats[head / group_];
    float query[kLargestPackedHead];
    const float scale = AttentionScale(static_cast<int>(dim_));
    for (int i = 0; i < dim_; ++i) query[i] = scale * LoadElement(call_.queries, 0, head, i);
    float* HWY_RESTRICT out = queries_ + head * dim_;
    for (int j = 0; j < dim_; ++j) out[j] = format.back == nullptr ? query[j] : 0;
    for (int i = 0; format.back != nullptr && i < dim_; ++i)
      AddMultiple(query[i], format.back + i * dim_, format.columns, out);
    for (int index = 0; index < format.mean_count; ++index) {
      const float* mean = format.means + index * dim_;
      float* HWY_RESTRICT terms = Terms(head, index);
      for (int64_t i = 0; i < pairs_; ++i) {
        terms[i] = query[i] * mean[i] + query[pairs_ + i] * mean[pairs_ + i];
        terms[pairs_ + i] = query[pairs_ + i] * mean[i] - query[i] * mean[pairs_ + i];
      }
      std::fill(terms + 2 * pairs_, terms + this->terms(), 0.0F);
      terms[2 * pairs_] =
          Dot(query + 2 * pairs_, mean + 2 * pairs_, static_cast<int>(dim_ - 2 * pairs_));
    }
  }

  static void AddMultiple(float factor, const float* x, int size, float* sums) {
    ForEach(size, [=](auto d, int i) HWY_ATTR {
      hn::StoreU(hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, x + i), hn::LoadU(d, sums + i)), d,
                 sums + i);
    });
  }

  void AttendOver(int64_t split) const {
    const int64_t begin = (first_tile_ + tiles_ * split / splits_) * kTileTokens;
    const int64_t end = (first_tile_ + tiles_ * (split + 1) / splits_) * kTileTokens;
    const int64_t count = end - begin;
    thread_local cpu::Scratch scratch;
    float* x = scratch.Floats((dim_ + terms() + group_) * kTileTokens + group_ * dim_ * kLanes +
                              heads_ * count);
    float* turns = x + dim_ * kTileTokens;
    float* products = turns + terms() * kTileTokens;
    float* sums = products + group_ * kTileTokens;
    float* scores = sums + group_ * dim_ * kLanes;  // [heads, count]

    std::fill_n(scores, heads_ * count, 0.0F);
    for (int64_t i = 0; i < kTileTokens * terms(); ++i) turns[i] = 1;
    for (int64_t token = begin; token < end && call_.keys.formats[0].mean_count > 0;
         token += kTileTokens) {
      for (int kv_head = 0; kv_head < call_.keys.heads; ++kv_head)
        __builtin_prefetch(call_.keys.Block(call_.keys.formats[kv_head], token));
      ScoreMeans(token, turns, scores + (token - begin), count);
    }
    for (int kv_head = 0; kv_head < call_.keys.heads; ++kv_head) {
      float* own = scores + kv_head * group_ * count;
      const ColumnReader keys(call_.keys, kv_head);
      for (int64_t token = begin; token < end; token += kTileTokens) {
        if (token + kTileTokens < end) Prefetch(call_.keys, kv_head, token + kTileTokens);
        Prefetch(call_.values, kv_head, token);
        keys.Read(token, x);
        MultiplyLanes<kTileTokens>(queries_ + kv_head * group_ * dim_, dim_,
                                   static_cast<int>(group_), keys.format().columns, x, products);
        float scales[kTileTokens];
        ReadScales(call_.keys, keys.format(), token, scales);
        for (int64_t g = 0; g < group_; ++g) {
          float* HWY_RESTRICT row = own + g * count + (token - begin);
          for (int i = 0; i < kTileTokens; ++i) row[i] += scales[i] * products[g * kTileTokens + i];
        }
      }
      float* partials = Partial(split, static_cast<int>(kv_head * group_));
      for (int64_t g = 0; g < group_; ++g)
        partials[(g + 1) * partial() - 1] = Weigh({begin, end}, own + g * count);
      AddValues(ColumnReader(call_.values, kv_head), {begin, end}, own, x, sums, partials);
    }
  }

  // Unless this is inlined, GCC finds that it has no effect and drops the calls.
  static HWY_INLINE void Prefetch(const PackedPages& pages, int head, int64_t token) {
    constexpr int kLineWords = 16;
    const HeadFormat& format = pages.formats[head];
    const uint32_t* tile = pages.Tile(format, token);
    for (int word = 0; word < format.tile_words; word += kLineWords)
      __builtin_prefetch(tile + word);
  }

  static void ReadScales(const PackedPages& pages, const HeadFormat& format, int64_t token,
                         float* scales) {
    std::fill_n(scales, kTileTokens, 1.0F);
    if (format.packing != Packing::kTrellis) return;
    const uint32_t* tile = pages.Block(format, token);
    const TrellisFormat own = format.trellis;
    for (int i = 0; i < kTileTokens; ++i) scales[i] = trellis::ScaleOf(own, tile, i);
  }

  // Writes each query's dot product with the mean that was subtracted from each key of a tile. The
  // RoPE angles are computed once for all heads.
  HWY_FLATTEN void ScoreMeans(int64_t token, float* HWY_RESTRICT turns, float* scores,
                              int64_t stride) const {
    const float* frequencies = call_.keys.formats[0].frequencies;
    const int64_t pairs = pairs_;
    const int64_t size = terms();
    const auto position = static_cast<int>(call_.keys.origin + token);
    for (int lane = 0; lane < kTileTokens; ++lane) {
      for (int64_t i = 0; i < pairs; ++i) {
        const Turn turn = RopeTurn(position + lane, frequencies[i]);
        turns[size * lane + i] = turn.cos;
        turns[size * lane + pairs + i] = turn.sin;
      }
    }
    for (int kv_head = 0; kv_head < call_.keys.heads; ++kv_head) {
      const HeadFormat& format = call_.keys.formats[kv_head];
      const uint32_t* tile = call_.keys.Block(format, token);
      for (int lane = 0; lane < kTileTokens; lane += 4) {
        const float* terms[4];
        for (int i = 0; i < 4; ++i)
          terms[i] = Terms(kv_head * group_, trellis::MeanOf(format.trellis, tile, lane + i));
        for (int64_t g = 0; g < group_; ++g)
          FourDots(terms, g * kMostMeans * size, turns + size * lane, size,
                   scores + (kv_head * group_ + g) * stride + lane);
      }
    }
  }

  // Sets dots[i] to the dot product of the `size` floats at x[i] + offset with row i of `y`, which
  // is [4, size]. Each of these eight inputs must be aligned for SIMD loads.
  static HWY_INLINE void FourDots(const float* const (&x)[4], int64_t offset, const float* y,
                                  int64_t size, float* dots) {
    const Full d;
    hn::Vec<Full> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t k = 0; k < size; k += kLanes) {
      for (int i = 0; i < 4; ++i)
        sums[i] =
            hn::MulAdd(hn::Load(d, x[i] + offset + k), hn::Load(d, y + i * size + k), sums[i]);
    }
#if HWY_TARGET == HWY_SCALAR
    for (int i = 0; i < 4; ++i) dots[i] = hn::GetLane(sums[i]);
#else
    // Adding up all four vectors together takes fewer shuffles than doing so one by one.
    const auto fold = [&](auto a, auto b) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
    };
    HWY_ALIGN float blocks[kLanes];
    hn::Store(fold(fold(sums[0], sums[2]), fold(sums[1], sums[3])), d, blocks);
    const hn::FixedTag<float, 4> four;
    auto total = hn::Load(four, blocks);
    for (int i = 4; i < kLanes; i += 4) total = hn::Add(total, hn::Load(four, blocks + i));
    hn::StoreU(total, four, dots);
#endif
  }

  // Applies a softmax in place to `scores`, which has one entry for each token in the range
  // `tiles`. Tokens outside `call_.tokens` get probability 0. Returns the log of the softmax's
  // denominator.
  float Weigh(const TokenRange& tiles, float* scores) const {
    const TokenRange seen = tiles.Within(call_.tokens);
    float* first = scores + (seen.begin - tiles.begin);
    const auto count = static_cast<int>(seen.size());
    std::fill(scores, first, 0.0F);
    std::fill(first + count, scores + tiles.size(), 0.0F);
    const float max = simd::Max(first, count);
    const float sum = simd::ExpAndSum(first, count, max);
    const float factor = 1 / sum;
    for (int i = 0; i < count; ++i) first[i] *= factor;
    return max + std::log(sum);
  }

  // Sums each column of the values over the tokens `tiles`, weighted by each query head's attention
  // `weights`, and writes the results to `partials`, followed by the total attention to the tokens
  // that chose each mean. `sums` is scratch of shape [group, columns, kLanes], which holds a SIMD
  // vector of running sums for each query head and column.
  void AddValues(const ColumnReader& values, const TokenRange& tiles, const float* weights,
                 float* x, float* sums, float* partials) const {
    const Full d;
    constexpr int kVectors = kTileTokens / kLanes;
    const HeadFormat& format = values.format();
    const int64_t columns = format.columns;
    std::fill_n(sums, group_ * columns * kLanes, 0.0F);
    for (int64_t g = 0; g < group_; ++g)
      std::fill_n(partials + g * partial(), dim_ + kMostMeans, 0.0F);
    for (int64_t token = tiles.begin; token < tiles.end; token += kTileTokens) {
      values.Read(token, x);
      float scales[kTileTokens];
      ReadScales(call_.values, format, token, scales);
      const uint32_t* tile = call_.values.Block(format, token);
      for (int64_t g = 0; g < group_; ++g) {
        const float* own = weights + g * tiles.size() + (token - tiles.begin);
        hn::Vec<Full> scaled[kVectors];
        for (int64_t i = 0; i < kVectors; ++i)
          scaled[i] = hn::Mul(hn::LoadU(d, own + i * kLanes), hn::LoadU(d, scales + i * kLanes));
        float* row = sums + g * columns * kLanes;
        for (int64_t j = 0; j < columns; ++j) {
          auto sum = hn::Load(d, row + j * kLanes);
          for (int64_t i = 0; i < kVectors; ++i)
            sum = hn::MulAdd(scaled[i], hn::Load(d, x + j * kTileTokens + i * kLanes), sum);
          hn::Store(sum, d, row + j * kLanes);
        }
      }
      for (int i = 0; format.mean_count > 0 && i < kTileTokens; ++i) {
        float* of_mean = partials + dim_ + trellis::MeanOf(format.trellis, tile, i);
        for (int64_t g = 0; g < group_; ++g)
          of_mean[g * partial()] += weights[g * tiles.size() + token - tiles.begin + i];
      }
    }
    for (int64_t g = 0; g < group_; ++g) {
      for (int64_t j = 0; j < columns; ++j)
        partials[g * partial() + j] =
            hn::GetLane(hn::SumOfLanes(d, hn::Load(d, sums + (g * columns + j) * kLanes)));
    }
  }

  void Finish(int head) const {
    const HeadFormat& format = call_.values.formats[head / group_];
    const int64_t size = dim_ + kMostMeans;
    float* total = Partial(0, head);
    for (int64_t split = 1; split < splits_; ++split) {
      const float* other = Partial(split, head);
      const MergeWeights weights(total[size], other[size]);
      for (int64_t j = 0; j < size; ++j)
        total[j] = weights.first * total[j] + weights.second * other[j];
      total[size] = weights.log_sum;
    }
    const MergeWeights weights(call_.log_sum[head], total[size]);
    float* out = call_.out + head * dim_;
    for (int64_t i = 0; i < dim_; ++i) {
      const float value =
          format.back == nullptr ? total[i] : Dot(format.back + i * dim_, total, format.columns);
      out[i] = weights.first * out[i] + weights.second * value;
    }
    for (int index = 0; index < format.mean_count; ++index)
      AddMultiple(weights.second * total[dim_ + index], format.means + index * dim_, format.dim,
                  out);
    call_.log_sum[head] = weights.log_sum;
  }

  const PackedAttentionCall& call_;
  int64_t dim_;
  int64_t heads_;
  int64_t group_;  // The query heads that share a KV head.
  int64_t pairs_;
  int64_t first_tile_;
  int64_t tiles_;
  int64_t splits_;
  float* queries_;  // [heads, dim]: the queries, transformed to match the keys' columns.
  float* mean_terms_;
  float* partials_;
};

void AttendOnPages(const PackedAttentionCall& call) {
  const PackedAttention attention(call);
#pragma omp parallel if (attention.worth_threads())
  attention.Share();
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

HWY_EXPORT(AttendOnPages);
void AttendPacked(const PackedAttentionCall& call) { HWY_DYNAMIC_DISPATCH(AttendOnPages)(call); }

}  // namespace kvlab::simd

void kvlab::cpu::AttendPacked(const PackedAttentionCall& call) { simd::AttendPacked(call); }
#endif
