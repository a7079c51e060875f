#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/scratch.h"
#include "engine/quant/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/attention.cc"
#include <hwy/foreach_target.h>
// foreach_target.h compiles this file once for each instruction set. It must precede highway.h.
#include <hwy/highway.h>

#include "engine/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

// A thread takes kTaskQueries queries and kBlockKeys keys at a time, so that they fit in L2 cache.
constexpr int64_t kTaskQueries = 128;
constexpr int64_t kBlockKeys = 16 * int64_t{kTileRows};

bool AllFinite(const Matrix& x) {
  int faults = 0;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t i = 0; i < x.cols; ++i) faults |= IsFinite(x.Row(row)[i]) ? 0 : 1;
  }
  return faults == 0;
}

// Computes attention by an online softmax for up to kPanelWidth queries that share a KV head. The
// queries are numbered by token and then by head. Each has its own SIMD lane, so keys and values
// need no repacking and the softmax needs no sum across lanes.
class QueryPanel {
 public:
  static int64_t Floats(int dim) { return 2 * int64_t{dim} * kPanelWidth; }

  QueryPanel(const AttentionCall& call, int kv_head, int64_t first, int64_t count, float* room)
      : call_(call),
        kv_head_(kv_head),
        group_(call.queries.heads / call.keys.heads),
        dim_(call.queries.dim),
        first_(first),
        count_(count),
        queries_(room),
        out_(room + dim_ * kPanelWidth) {
    std::fill_n(room, Floats(call.queries.dim), 0.0F);
    const float scale = AttentionScale(dim_);
    for (int64_t lane = 0; lane < count_; ++lane) {
      const float* query = call_.queries.Vector(Token(lane), Head(lane));
      for (int64_t i = 0; i < dim_; ++i) queries_[i * kPanelWidth + lane] = scale * query[i];
      // To merge with an earlier call, treat its output as one more token's value, and the log of
      // its softmax denominator as that token's score.
      max_[lane] = call_.merge ? LogSum(lane) : -INFINITY;
      if (max_[lane] == -INFINITY) continue;
      sum_[lane] = 1;
      const float* earlier = call_.out.Vector(Token(lane), Head(lane));
      for (int64_t i = 0; i < dim_; ++i) out_[i * kPanelWidth + lane] = earlier[i];
    }
  }

  // The range from the first to the last token that any of this object's queries sees.
  TokenRange Reach() const { return {Seen(0).begin, Seen(count_ - 1).end}; }

  // Attends to the tokens in `block`. `scores` is scratch of shape [kBlockKeys, kPanelWidth].
  void AddKeys(const TokenRange& block, float* scores) {
    const TokenRange tokens = block.Within(Reach());
    if (tokens.size() == 0) return;
    const Matrix keys = call_.keys.Head(kv_head_).Rows(tokens.begin, tokens.size());
    const Matrix values = call_.values.Head(kv_head_).Rows(tokens.begin, tokens.size());
    MultiplyPanel({keys.Row(0), keys.stride, 1, queries_, dim_, scores, kPanelWidth, false},
                  keys.rows);
    for (int64_t i = 0; call_.dropped != nullptr && i < keys.rows; ++i) {
      if (!call_.Drops(kv_head_, tokens.begin + i)) continue;
      std::fill_n(scores + i * kPanelWidth, kPanelWidth, kDroppedScore);
    }
    const bool masked = Seen(count_ - 1).begin > tokens.begin || Seen(0).end < tokens.end;
    if (masked) Mask(tokens, scores);
    Weigh(tokens.size(), scores);
    // A masked token has weight 0, but 0 * NaN is NaN. A matrix product would therefore spread a
    // NaN in that token's value vector to queries that should not see it.
    if (masked && !AllFinite(values)) return AddSeenValues(tokens, scores);
    MultiplyPanel({values.Row(0), 1, values.stride, scores, values.rows, out_, kPanelWidth, true},
                  dim_);
  }

  void Finish() const {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const float factor = sum_[lane] == 0 ? 0 : 1 / sum_[lane];
      float* out = call_.out.Vector(Token(lane), Head(lane));
      for (int64_t i = 0; i < dim_; ++i) out[i] = out_[i * kPanelWidth + lane] * factor;
      LogSum(lane) = max_[lane] + std::log(sum_[lane]);
    }
  }

 private:
  int64_t Token(int64_t lane) const { return (first_ + lane) / group_; }
  int Head(int64_t lane) const {
    return kv_head_ * group_ + static_cast<int>((first_ + lane) % group_);
  }
  TokenRange Seen(int64_t lane) const { return call_.mask.Seen(call_.first_query + Token(lane)); }
  float& LogSum(int64_t lane) const {
    return call_.log_sum[Token(lane) * call_.queries.heads + Head(lane)];
  }

  void Mask(const TokenRange& tokens, float* scores) const {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const TokenRange seen = Seen(lane);
      for (int64_t token = tokens.begin; token < tokens.end; ++token) {
        if (token >= seen.begin && token < seen.end) continue;
        scores[(token - tokens.begin) * kPanelWidth + lane] = -INFINITY;
      }
    }
  }

  // Replaces each score by exp(score - its query's maximum so far), and rescales the running sums.
  void Weigh(int64_t count, float* scores) {
    const Full d;
    for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
      const auto before = hn::LoadU(d, max_ + lane);
      auto max = before;
      for (int64_t i = 0; i < count; ++i) {
        max = hn::Max(max, hn::Load(d, scores + i * kPanelWidth + lane));
      }
      const auto shift = hn::IfThenZeroElse(hn::Eq(max, hn::Set(d, -INFINITY)), max);
      auto sum = hn::Zero(d);
      for (int64_t i = 0; i < count; ++i) {
        float* score = scores + i * kPanelWidth + lane;
        const auto weight = ExpOrZero(d, hn::Sub(hn::Load(d, score), shift));
        hn::Store(weight, d, score);
        sum = hn::Add(sum, weight);
      }
      const auto factor = ExpOrZero(d, hn::Sub(before, shift));
      hn::StoreU(hn::MulAdd(hn::LoadU(d, sum_ + lane), factor, sum), d, sum_ + lane);
      hn::StoreU(max, d, max_ + lane);
      if (hn::AllTrue(d, hn::Eq(max, before))) continue;
      for (int64_t i = 0; i < dim_; ++i) {
        float* out = out_ + i * kPanelWidth + lane;
        hn::Store(hn::Mul(hn::Load(d, out), factor), d, out);
      }
    }
  }

  void AddSeenValues(const TokenRange& tokens, const float* weights) {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const TokenRange seen = Seen(lane).Within(tokens);
      for (int64_t token = seen.begin; token < seen.end; ++token) {
        const float weight = weights[(token - tokens.begin) * kPanelWidth + lane];
        const float* value = call_.values.Vector(token, kv_head_);
        for (int64_t i = 0; i < dim_; ++i) out_[i * kPanelWidth + lane] += weight * value[i];
      }
    }
  }

  const AttentionCall& call_;
  int kv_head_;
  int group_;
  int64_t dim_;
  int64_t first_;
  int64_t count_;
  float* queries_;  // [dim, kPanelWidth], multiplied by AttentionScale().
  float* out_;      // [dim, kPanelWidth], not yet divided by `sum_`.
  float max_[kPanelWidth] = {};
  float sum_[kPanelWidth] = {};
};

// Every thread of an OpenMP team calls this, and they share out the tasks.
void AttendShare(const AttentionCall& call) {
  const int kv_heads = call.keys.heads;
  const int64_t queries = call.queries.tokens * (call.queries.heads / kv_heads);
  const int64_t panel_floats = QueryPanel::Floats(call.queries.dim);
  thread_local cpu::Scratch scratch;
  float* scores =
      scratch.Floats(kBlockKeys * kPanelWidth + kTaskQueries / kPanelWidth * panel_floats);
  std::vector<QueryPanel> panels;
  // The tasks run in reverse order so that the slowest, whose queries see most keys, start first.
#pragma omp for schedule(dynamic) nowait
  for (int64_t task = ((queries - 1) / kTaskQueries + 1) * kv_heads - 1; task >= 0; --task) {
    const int64_t begin = task / kv_heads * kTaskQueries;
    const int64_t end = std::min(begin + kTaskQueries, queries);
    panels.clear();
    for (int64_t first = begin; first < end; first += kPanelWidth) {
      panels.emplace_back(call, static_cast<int>(task % kv_heads), first,
                          std::min<int64_t>(kPanelWidth, end - first),
                          scores + kBlockKeys * kPanelWidth + std::ssize(panels) * panel_floats);
    }
    const TokenRange reach{panels.front().Reach().begin, panels.back().Reach().end};
    for (int64_t key = reach.begin; key < reach.end; key += kBlockKeys) {
      for (QueryPanel& panel : panels) panel.AddKeys({key, key + kBlockKeys}, scores);
    }
    for (const QueryPanel& panel : panels) panel.Finish();
  }
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

HWY_EXPORT(AttendShare);
void Attend(const AttentionCall& call) {
#pragma omp parallel
  HWY_DYNAMIC_DISPATCH(AttendShare)(call);
}

}  // namespace kvlab::simd

void kvlab::cpu::Attend(const AttentionCall& call) { simd::Attend(call); }
#endif
