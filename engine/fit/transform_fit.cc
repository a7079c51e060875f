#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

#include "engine/fit/head_algebra.h"
#include "engine/fit/moments.h"
#include "engine/fit/threads.h"

namespace kvlab {
namespace {

using Eigen::MatrixXd;

// FitHead() adds a small cost to errors in every channel, so that no direction gets zero bits only
// because the calibration text happened not to need it. The added costs of all channels together
// are about this share of `usual_cost`, for errors that have the channels' own variances.
constexpr double kDamping = 0.01;

MatrixXd Square(const std::vector<double>& values, int dim) {
  return Eigen::Map<const MatrixXd>(values.data(), dim, dim);
}

// Averages `m`, a head's covariance or metric, over RoPE's rotations at the positions up to
// `longest`. Keys need this because their moments are taken before RoPE, but they are quantized
// after it.
MatrixXd OverPositions(const MatrixXd& m, const RopeSpec& rope, int64_t longest) {
  if (rope.long_frequencies.empty() || longest <= rope.long_from)
    return MeanOverRope(m, rope.frequencies, longest);
  return (MeanOverRope(m, rope.frequencies, rope.long_from) +
          MeanOverRope(m, rope.long_frequencies, longest)) /
         2;
}

struct HeadTransform {
  FloatRows transform;
  FloatRows inverse;
  Eigen::VectorXf variances;
};

// Fits a transform of a head's vectors x, given their covariance C and the `metric` H = L L', under
// which an error e costs e'He. The new coordinates are those of L'x along the eigenvectors of L'CL.
// They are uncorrelated, and a squared error in any of them costs the same. `usual_cost` is the
// mean of trace(H C) over the layer's heads.
HeadTransform FitHead(MatrixXd covariance, MatrixXd metric, double usual_cost, Basis basis) {
  const auto dim = static_cast<double>(metric.rows());
  const double usual_variance = std::max(covariance.trace() / dim, 1e-20);
  // These are the channels' variances. The floor avoids a division by zero if a channel is
  // constant.
  const Eigen::VectorXd spread = covariance.diagonal().cwiseMax(usual_variance / 20);
  // The covariance comes from only some 8,000 tokens, so it overstates a large head's correlations.
  // Enlarging the diagonal by the ratio of channels to tokens weakens them.
  covariance.diagonal() += dim / 8192 * spread;
  metric = metric / usual_cost + MatrixXd((kDamping / dim * spread.cwiseInverse()).asDiagonal());
  if (basis == Basis::kNone) {
    covariance = MatrixXd(covariance.diagonal().asDiagonal());
    metric = MatrixXd(metric.diagonal().asDiagonal());
  }
  const MatrixXd root = metric.llt().matrixL();
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(root.transpose() * covariance * root);
  const MatrixXd vectors = solver.eigenvectors().rowwise().reverse();
  const MatrixXd inverse = root.transpose().triangularView<Eigen::Upper>().solve(vectors);
  return {(root * vectors).transpose().cast<float>(), inverse.transpose().cast<float>(),
          solver.eigenvalues().reverse().cwiseMax(1e-12).cast<float>()};
}

}  // namespace

FittedCodec FitFromMoments(const Moments& moments, const CodecUse& use, const AttentionSpec& spec,
                           int layer, int64_t longest) {
  const std::vector<HeadMoments>& heads = moments.at({MomentsKind::Of(use), layer, use.side});
  const int dim = spec.width(use.side);
  FittedCodec fitted{.longest = {static_cast<float>(longest)}};
  const auto append = [](std::vector<float>& to, const std::vector<float>& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  if (!use.codec.packed()) {
    for (const HeadMoments& head : heads) {
      const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(Square(head.covariance, dim));
      append(fitted.basis, Flatten(FloatRows(solver.eigenvectors().transpose().cast<float>())));
    }
    return fitted;
  }
  const RopeSpec rope = use.side == Side::kKeys ? spec.rope : RopeSpec{};
  std::vector<std::pair<MatrixXd, MatrixXd>> matrices;
  double usual_cost = 1e-300;
  for (const HeadMoments& head : heads) {
    const auto& [covariance, metric] =
        matrices.emplace_back(OverPositions(Square(head.covariance, dim), rope, longest),
                              OverPositions(Square(head.metric, dim), rope, longest));
    usual_cost += covariance.cwiseProduct(metric).sum() / spec.kv_heads;
  }
  std::vector<HeadTransform> fits(heads.size());
  RunOnThreads(std::ssize(heads), [&](int64_t head) {
    fits[head] = FitHead(matrices[head].first, matrices[head].second, usual_cost, use.codec.basis);
  });
  for (size_t head = 0; head < heads.size(); ++head) {
    if (!fits[head].inverse.allFinite()) FailNonFinite(fmt::format("the fit of layer {}", layer));
    append(fitted.means, heads[head].means);
    append(fitted.choosers, heads[head].choosers);
    append(fitted.transform, Flatten(fits[head].transform));
    append(fitted.inverse, Flatten(fits[head].inverse));
    append(fitted.variances, Flatten(fits[head].variances));
  }
  return fitted;
}

}  // namespace kvlab
