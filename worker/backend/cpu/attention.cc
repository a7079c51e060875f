#include "worker/backend/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "worker/backend/cpu/gemm.h"
#include "worker/backend/cpu/simd.h"
#include "worker/quant/half.h"

namespace kvlab::cpu {
namespace {

// A block's scores, queries and outputs should stay in the second-level cache.
constexpr int64_t kBlockRows = 256;
constexpr int64_t kBlockKeys = 256;

bool AllFinite(const Matrix& x) {
  int faults = 0;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t i = 0; i < x.cols; ++i) faults |= IsFinite(x.Row(row)[i]) ? 0 : 1;
  }
  return faults == 0;
}

// The online softmax of a few tokens' queries on one KV head. A row is one token and query head, so
// the heads of a group share each product.
class QueryBlock {
 public:
  QueryBlock(const AttentionCall& call, int64_t max_tokens)
      : call_(call),
        group_(call.queries.heads / call.keys.heads),
        dim_(call.queries.dim),
        queries_(max_tokens * group_ * dim_),
        out_(queries_.size()),
        scores_(max_tokens * group_ * kBlockKeys),
        max_(max_tokens * group_),
        sum_(max_.size()) {}

  // `tokens` are counted from the start of the call's tile.
  void Run(const TokenRange& tokens, int kv_head) {
    tokens_ = tokens;
    kv_head_ = kv_head;
    Begin();
    const int64_t end = Seen(rows() - 1).end;
    for (int64_t key = Seen(0).begin; key < end; key += kBlockKeys) {
      AddKeys({key, std::min(key + kBlockKeys, end)});
    }
    Finish();
  }

 private:
  int64_t rows() const { return tokens_.size() * group_; }
  int64_t Token(int64_t row) const { return tokens_.begin + row / group_; }
  int Head(int64_t row) const { return kv_head_ * group_ + static_cast<int>(row % group_); }
  TokenRange Seen(int64_t row) const { return call_.mask.Seen(call_.first_query + Token(row)); }
  float& LogSum(int64_t row) const {
    return call_.log_sum[Token(row) * call_.queries.heads + Head(row)];
  }
  Matrix View(std::vector<float>& data, int64_t cols) const {
    return {data.data(), Type::kF32, rows(), cols, cols};
  }

  void Begin() {
    const float scale = 1 / std::sqrt(static_cast<float>(dim_));
    for (int64_t row = 0; row < rows(); ++row) {
      const float* query = call_.queries.Vector(Token(row), Head(row));
      for (int i = 0; i < dim_; ++i) queries_[row * dim_ + i] = scale * query[i];
      // An earlier result counts as one token whose score is its log-sum.
      const bool earlier = call_.merge && LogSum(row) != -INFINITY;
      max_[row] = earlier ? LogSum(row) : -INFINITY;
      sum_[row] = earlier ? 1 : 0;
      if (earlier) {
        std::copy_n(call_.out.Vector(Token(row), Head(row)), dim_, &out_[row * dim_]);
      } else {
        std::fill_n(&out_[row * dim_], dim_, 0.0F);
      }
    }
  }

  void AddKeys(const TokenRange& keys) {
    const Matrix scores = View(scores_, keys.size());
    const auto cached = [&](const Heads& cache) {
      return cache.Head(kv_head_).Rows(keys.begin, keys.size());
    };
    MultiplyTransposed(View(queries_, dim_), cached(call_.keys), false, scores);
    const bool masked = Seen(rows() - 1).begin > keys.begin || Seen(0).end < keys.end;
    // A weight of zero would not keep a NaN from the rows that do not see it.
    const bool row_by_row = masked && !AllFinite(cached(call_.values));
    for (int64_t row = 0; row < rows(); ++row) {
      float* weights = scores.Row(row);
      const TokenRange seen = masked ? Seen(row).Within(keys) : keys;
      const int64_t skipped = std::min(seen.begin - keys.begin, keys.size());
      std::fill(weights, weights + skipped, 0.0F);
      std::fill(weights + skipped + seen.size(), weights + keys.size(), 0.0F);
      if (seen.size() == 0) continue;
      Weigh(row, weights + skipped, static_cast<int>(seen.size()));
      if (row_by_row) {
        MultiplyAdd(scores.Rows(row, 1).Cols(skipped, seen.size()),
                    cached(call_.values).Rows(skipped, seen.size()), View(out_, dim_).Rows(row, 1));
      }
    }
    if (!row_by_row) MultiplyAdd(scores, cached(call_.values), View(out_, dim_));
  }

  // Turns a row's scores into weights, relative to its largest score so far.
  void Weigh(int64_t row, float* scores, int count) {
    const float max = simd::Max(scores, count);
    if (max > max_[row]) {
      const float factor = std::exp(max_[row] - max);
      for (int i = 0; i < dim_; ++i) out_[row * dim_ + i] *= factor;
      sum_[row] *= factor;
      max_[row] = max;
    }
    sum_[row] += simd::ExpAndSum(scores, count, max_[row]);
  }

  void Finish() {
    for (int64_t row = 0; row < rows(); ++row) {
      const float factor = sum_[row] == 0 ? 0 : 1 / sum_[row];
      float* out = call_.out.Vector(Token(row), Head(row));
      for (int i = 0; i < dim_; ++i) out[i] = out_[row * dim_ + i] * factor;
      LogSum(row) = max_[row] + std::log(sum_[row]);
    }
  }

  const AttentionCall& call_;
  const int group_;
  const int dim_;
  std::vector<float> queries_;  // [rows, dim], scaled.
  std::vector<float> out_;      // [rows, dim], not yet divided by `sum_`.
  std::vector<float> scores_;   // [rows, keys]
  std::vector<float> max_;      // [rows]
  std::vector<float> sum_;      // [rows]
  TokenRange tokens_;
  int kv_head_ = 0;
};

}  // namespace

void Attend(const AttentionCall& call) {
  const int kv_heads = call.keys.heads;
  const int64_t block_tokens = std::max<int64_t>(1, kBlockRows / (call.queries.heads / kv_heads));
  const int64_t blocks = (call.queries.tokens - 1) / block_tokens + 1;
#pragma omp parallel
  {
    QueryBlock block(call, block_tokens);
    // The last queries see the most keys, so they go first.
#pragma omp for schedule(dynamic)
    for (int64_t task = blocks * kv_heads - 1; task >= 0; --task) {
      const int64_t first = task / kv_heads * block_tokens;
      block.Run({first, std::min(first + block_tokens, call.queries.tokens)},
                static_cast<int>(task % kv_heads));
    }
  }
}

}  // namespace kvlab::cpu
