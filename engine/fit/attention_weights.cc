#include "engine/fit/attention_weights.h"

namespace kvlab {

std::array<AttentionWeights, 2> WeighAttention(const HeadAttention& head) {
  constexpr int64_t kRecent = 16;
  constexpr int64_t kQueriesAtATime = 32;
  constexpr float kLeastLogit = -30;  // Below this, squared probabilities would become denormal.
  const int64_t count = head.queries.rows();
  const float scale = AttentionScale(static_cast<int>(head.keys.cols()));
  const auto gated = [&](const Eigen::VectorXf& weights) -> FloatRows {
    return head.output_gram.cwiseProduct(head.gates.transpose() * weights.asDiagonal() *
                                         head.gates);
  };
  // An error e in the head's output costs e'Me, the squared size of its effect after the gate and
  // the output projection. M depends on the query's gate, and using each query's own M would be
  // slow. So the keys' weights use one `metric`: the sum of all queries' M, divided by the sum of
  // their gates' mean squares. The loop below multiplies each query's cost by the mean square of
  // its own gate.
  const FloatRows metric =
      gated(Eigen::VectorXf::Ones(count)) /
      (head.gates.squaredNorm() / static_cast<float>(head.gates.cols()) + 1e-30F);
  const FloatRows projected = head.values * metric;
  const Eigen::RowVectorXf value_squares = projected.cwiseProduct(head.values).rowwise().sum();

  const Eigen::VectorXf none = Eigen::VectorXf::Zero(head.keys.rows());
  std::array<AttentionWeights, 2> weights;
  weights.fill({{none, none}, Eigen::VectorXf::Zero(count)});
  std::array<Eigen::VectorXf, 2> squared_attention{weights[0].of_queries, weights[0].of_queries};
  for (int64_t first = 0; first < count; first += kQueriesAtATime) {
    const int64_t rows = std::min(kQueriesAtATime, count - first);
    const int64_t seen = head.positions[first + rows - 1] + 1;
    FloatRows p =
        head.queries.middleRows(first, rows) * head.keys.topRows(seen).transpose() * scale;
    for (int64_t row = 0; row < rows; ++row) {
      const TokenRange reach = Reach(head.sliding, head.positions[first + row]);
      auto own = p.row(row).segment(reach.begin, reach.size()).array();
      const float top = std::max(own.maxCoeff(), head.sink);
      own = (own - top).max(kLeastLogit).exp();
      own /= own.sum() + std::exp(head.sink - top);
      p.row(row).head(reach.begin).setZero();
      p.row(row).tail(seen - reach.end).setZero();
    }
    const FloatRows out = p * head.values.topRows(seen);
    const Eigen::VectorXf out_squares = (out * metric).cwiseProduct(out).rowwise().sum();
    FloatRows pull = out * projected.topRows(seen).transpose();
    p = p.cwiseAbs2();
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t query = first + row;
      const float gate = head.gates.row(query).cwiseAbs2().mean();
      pull.row(row) =
          (value_squares.head(seen).array() - 2 * pull.row(row).array() + out_squares[row]).max(0) *
          p.row(row).array() * (gate * scale * scale);
      for (const bool distant : {false, true}) {
        const TokenRange tokens =
            distant ? TokenRange{1, head.positions[query] + 1 - kRecent} : TokenRange{0, seen};
        const auto part = [&](auto&& x) { return x.segment(tokens.begin, tokens.size()); };
        AttentionWeights& own = weights[distant ? 1 : 0];
        const Eigen::VectorXf of_keys = pull.row(row).segment(tokens.begin, tokens.size());
        const Eigen::VectorXf of_values = p.row(row).segment(tokens.begin, tokens.size());
        part(own.of_tokens[0]) += of_keys;
        part(own.of_tokens[1]) += of_values;
        own.of_queries[query] = of_keys.sum();
        squared_attention[distant ? 1 : 0][query] = of_values.sum();
      }
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) weights[i].value_metric = gated(squared_attention[i]);
  return weights;
}

void CountValuesAsKeys(const FloatRows& queries, AttentionWeights& weights) {
  const FloatRows key_metric = queries.transpose() * weights.of_queries.asDiagonal() * queries;
  // A token's weight as a key and its weight as a value are in different units. So before they are
  // added, the key weights are scaled to sum to the trace of `key_metric`, and the value weights to
  // the trace of `value_metric`. Each trace is the total cost of a unit error in each channel.
  const auto scaled = [](const Eigen::VectorXf& of_tokens,
                         const FloatRows& metric) -> Eigen::VectorXf {
    return of_tokens / (of_tokens.sum() + 1e-30F) * metric.trace();
  };
  weights.of_tokens[1] =
      scaled(weights.of_tokens[0], key_metric) + scaled(weights.of_tokens[1], weights.value_metric);
  weights.value_metric += key_metric;
}

}  // namespace kvlab
