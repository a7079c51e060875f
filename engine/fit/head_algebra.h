#pragma once

#include <Eigen/Core>
#include <span>
#include <vector>

// Small matrices on the host, for fitting the tables of one KV head.
namespace kvlab {

using FloatRows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <typename Dense>
std::vector<typename Dense::Scalar> Flatten(const Dense& x) {
  return {x.data(), x.data() + x.size()};
}

// Returns the mean of R M R' over RoPE's rotations R at the positions from 0 to `length`.
Eigen::MatrixXd MeanOverRope(const Eigen::MatrixXd& m, std::span<const float> frequencies,
                             int64_t length);

// Weighted k-means under a metric. Returns `count` means, and subtracts the nearest from each row
// of `x`. The result has no rows if `count` is 0.
FloatRows SubtractMeans(FloatRows& x, const Eigen::VectorXf& weights, const FloatRows& metric,
                        int count);

}  // namespace kvlab
