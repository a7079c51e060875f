#include "engine/fit/head_algebra.h"

#include <cmath>

namespace kvlab {

// At position t, row a of the rotation R has cos(w t) at channel a and +-sin(w t) at the channel
// that RoPE pairs with a, where w is their frequency. The mean over t of a product of two such
// terms follows from the means of cos and sin at the sum and the difference of their frequencies.
Eigen::MatrixXd MeanOverRope(const Eigen::MatrixXd& m, std::span<const float> frequencies,
                             int64_t length) {
  struct Channel {
    Eigen::Index partner;
    double angle;  // The angle at position `length`, negated for a pair's first channel.
  };
  const Eigen::Index pairs = std::ssize(frequencies);
  const auto channel = [&](Eigen::Index a) -> Channel {
    if (a >= 2 * pairs) return {a, 0};
    const double angle = frequencies[a % pairs] * static_cast<double>(length);
    return a < pairs ? Channel{a + pairs, -angle} : Channel{a - pairs, angle};
  };
  const auto mean_cos = [](double x) { return x == 0 ? 1 : std::sin(x) / x; };
  const auto mean_sin = [](double x) { return x == 0 ? 0 : 2 * std::pow(std::sin(x / 2), 2) / x; };
  Eigen::MatrixXd mean(m.rows(), m.cols());
  for (Eigen::Index a = 0; a < m.rows(); ++a) {
    for (Eigen::Index b = 0; b < m.cols(); ++b) {
      const auto [c, x] = channel(a);
      const auto [d, y] = channel(b);
      mean(a, b) = (mean_cos(x - y) * (m(a, b) + m(c, d)) + mean_cos(x + y) * (m(a, b) - m(c, d)) +
                    mean_sin(x + y) * (m(c, b) + m(a, d)) + mean_sin(x - y) * (m(c, b) - m(a, d))) /
                   2;
    }
  }
  return mean;
}

FloatRows SubtractMeans(FloatRows& x, const Eigen::VectorXf& weights, const FloatRows& metric,
                        int count) {
  constexpr int kRounds = 8;
  FloatRows means = FloatRows::Zero(count, x.cols());
  if (count == 0) return means;
  // The first guesses are rows at even steps of the cumulative weight.
  const double step = weights.cast<double>().sum() / count;
  double sum = step / 2;
  for (Eigen::Index row = 0, next = 0; row < x.rows(); ++row) {
    for (sum += weights[row]; sum >= step && next < count; sum -= step)
      means.row(next++) = x.row(row);
  }
  for (int round = 0; round <= kRounds; ++round) {
    const FloatRows choosers = means * metric;
    const Eigen::RowVectorXf offsets = choosers.cwiseProduct(means).rowwise().sum() / 2;
    const FloatRows closeness = x * choosers.transpose();
    FloatRows sums = FloatRows::Zero(count, x.cols());
    Eigen::VectorXf totals = Eigen::VectorXf::Zero(count);
    for (Eigen::Index row = 0; row < x.rows(); ++row) {
      Eigen::Index nearest = 0;
      (closeness.row(row) - offsets).maxCoeff(&nearest);
      sums.row(nearest) += weights[row] * x.row(row);
      totals[nearest] += weights[row];
      if (round == kRounds) x.row(row) -= means.row(nearest);
    }
    for (int i = 0; i < count && round < kRounds; ++i) {
      if (totals[i] > 0) means.row(i) = sums.row(i) / totals[i];
    }
  }
  return means;
}

}  // namespace kvlab
