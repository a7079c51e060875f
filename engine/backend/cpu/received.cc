#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/simd.h"

namespace kvlab::cpu {
namespace {

constexpr int64_t kPanelKeys = 256;
// A thread handles a batch of query vectors at once, and stores an attention weight for each query
// vector and token. Larger batches are faster, so the target size is the largest that stores at
// most kHeldWeights weights, clamped to between kFewestRows and kMostRows.
constexpr int64_t kMostRows = 256;
constexpr int64_t kFewestRows = 32;
constexpr int64_t kHeldWeights = int64_t{4} << 20;

// The range of tokens whose attention sums are updated by at least one of these queries.
TokenRange Counted(const ReceivedCall& call, const TokenRange& queries) {
  return {call.Counted(queries.begin).begin, call.Counted(queries.end - 1).end};
}

// Sums the attention that a few tokens' queries pay to each token of one KV head. A "row" is one
// query vector, and a "panel" is kPanelKeys consecutive keys. An online softmax goes through the
// panels and stores their unnormalized attention weights. Once each row's final denominator is
// known, the weights are normalized and summed for each key.
class ReceivedBlock {
 public:
  explicit ReceivedBlock(const ReceivedCall& call)
      : call_(call), group_(call.queries.heads / call.keys.heads) {}

  // `queries` holds positions in the span, not indices into `call.queries`.
  void Run(const TokenRange& queries, int kv_head) {
    queries_ = queries;
    kv_head_ = kv_head;
    counted_ = Counted(call_, queries);
    received_.assign(counted_.size(), 0);
    if (counted_.size() == 0) return;
    Begin();
    const int64_t first_held = counted_.begin / kPanelKeys;
    const int64_t held = (counted_.end - 1) / kPanelKeys + 1 - first_held;
    if (std::ssize(held_) < held) held_.resize(held);
    const int64_t first = Reach(call_.sliding, queries.begin).begin / kPanelKeys;
    for (int64_t index = first; index * kPanelKeys < queries.end; ++index) {
      const int64_t slot = index - first_held;
      Weigh({index * kPanelKeys, std::min((index + 1) * kPanelKeys, queries.end)},
            slot >= 0 && slot < held ? held_[slot] : passing_);
    }
    for (int64_t slot = 0; slot < held; ++slot) Count(held_[slot]);
  }

  void AddToSums() const {
    double* sums = call_.sums + kv_head_ * call_.keys.tokens;
    for (int64_t i = 0; i < counted_.size(); ++i) sums[counted_.begin + i] += received_[i];
  }

 private:
  struct Panel {
    TokenRange keys;
    std::vector<float> weights;  // [rows, kPanelKeys]: exp(score - shift)
    std::vector<float> shifts;   // [rows]
  };

  int64_t rows() const { return queries_.size() * group_; }
  int64_t Query(int64_t row) const { return queries_.begin + row / group_; }

  void Begin() {
    const int dim = call_.queries.dim;
    const float scale = AttentionScale(dim);
    scaled_.resize(rows() * dim);
    for (int64_t row = 0; row < rows(); ++row) {
      const float* query = call_.queries.Vector(Query(row) - call_.first_query,
                                                kv_head_ * group_ + static_cast<int>(row % group_));
      for (int i = 0; i < dim; ++i) scaled_[row * dim + i] = scale * query[i];
    }
    max_.assign(rows(), -INFINITY);
    sum_.assign(rows(), call_.sinks != nullptr ? 1 : 0);
    for (int64_t row = 0; call_.sinks != nullptr && row < rows(); ++row) {
      max_[row] = call_.sinks[kv_head_ * group_ + row % group_];
    }
  }

  // Computes each query's attention scores for the tokens in `part`, reading their keys from
  // `copy`. It writes only those tokens' columns of `scores`, which is [rows, kPanelKeys].
  void Score(const Heads& copy, const TokenRange& part, std::vector<float>& scores) {
    scores.resize(rows() * kPanelKeys);
    if (part.size() == 0) return;
    MatMul({scaled_.data(), Type::kF32, rows(), copy.dim, copy.dim},
           copy.Head(kv_head_).Rows(part.begin, part.size()), false,
           {&scores[part.begin % kPanelKeys], Type::kF32, rows(), part.size(), kPanelKeys});
  }

  // Computes attention scores for the tokens `keys`. A query reads the more precise `recent_keys`
  // for the tokens in its window, and `call_.keys` for older ones.
  void ScoreBothCopies(const TokenRange& keys, std::vector<float>& scores) {
    const Window& window = call_.key_window;
    Score(call_.keys, keys.Within({0, window.First(queries_.end - 1)}), scores);
    const bool no_window = window.recent == 0 && window.block == 1;
    if (no_window || window.First(queries_.begin) >= keys.end) return;
    Score(call_.recent_keys, keys.Within({window.First(queries_.begin), keys.end}), recent_scores_);
    for (int64_t row = 0; row < rows(); ++row) {
      const TokenRange recent = WindowPart{window, true}.Seen(Query(row)).Within(keys);
      if (recent.size() == 0) continue;
      const int64_t first = row * kPanelKeys + recent.begin - keys.begin;
      std::copy_n(&recent_scores_[first], recent.size(), &scores[first]);
    }
  }

  // Does one step of the online softmax, storing the unnormalized weights of `keys` in `panel`.
  void Weigh(const TokenRange& keys, Panel& panel) {
    panel.keys = keys;
    ScoreBothCopies(keys, panel.weights);
    for (int64_t row = 0; row < rows(); ++row) {
      const TokenRange reach = keys.Within(Reach(call_.sliding, Query(row)));
      const auto seen = static_cast<int>(reach.size());
      if (seen == 0) continue;
      float* scores = &panel.weights[row * kPanelKeys + reach.begin - keys.begin];
      if (const float max = simd::Max(scores, seen); max > max_[row]) {
        sum_[row] *= std::exp(max_[row] - max);
        max_[row] = max;
      }
      sum_[row] += simd::ExpAndSum(scores, seen, max_[row]);
    }
    panel.shifts = max_;
  }

  void Count(const Panel& panel) {
    for (int64_t row = 0; row < rows(); ++row) {
      const TokenRange tokens = call_.Counted(Query(row)).Within(panel.keys);
      if (tokens.size() == 0) continue;
      simd::AddScaled(&panel.weights[row * kPanelKeys + tokens.begin - panel.keys.begin],
                      std::exp(panel.shifts[row] - max_[row]) / sum_[row],
                      static_cast<int>(tokens.size()), &received_[tokens.begin - counted_.begin]);
    }
  }

  const ReceivedCall& call_;
  const int group_;
  TokenRange queries_;
  int kv_head_ = 0;
  TokenRange counted_;
  std::vector<float> scaled_;  // [rows, dim]: the queries.
  std::vector<float> max_;     // [rows]
  std::vector<double> sum_;    // [rows]
  std::vector<Panel> held_;
  Panel passing_;
  std::vector<float> recent_scores_;  // [rows, kPanelKeys]
  std::vector<double> received_;      // [counted_.size()]
};

}  // namespace

void AddAttentionReceived(const ReceivedCall& call) {
  const int kv_heads = call.keys.heads;
  const TokenRange tile{call.first_query, call.first_query + call.queries.tokens};
  const int64_t rows =
      std::clamp(kHeldWeights / (Counted(call, tile).size() + 1), kFewestRows, kMostRows);
  const int64_t block_tokens = std::max<int64_t>(1, rows / (call.queries.heads / kv_heads));
  const int64_t blocks = (tile.size() - 1) / block_tokens + 1;
#pragma omp parallel
  {
    ReceivedBlock block(call);
#pragma omp for ordered schedule(dynamic)
    for (int64_t task = 0; task < blocks * kv_heads; ++task) {
      const int64_t first = tile.begin + task / kv_heads * block_tokens;
      block.Run(tile.Within({first, first + block_tokens}), static_cast<int>(task % kv_heads));
#pragma omp ordered
      block.AddToSums();
    }
  }
}

}  // namespace kvlab::cpu
