#include "engine/fit/calibration.h"

#include <algorithm>
#include <cmath>

#include "engine/cache/trial_copy.h"
#include "engine/fit/clustering.h"
#include "engine/fit/level_fitter.h"

namespace kvlab {
namespace {

// The gains that `search` tries, in hundredths.
constexpr int kLowestGain = 80;
constexpr int kHighestGain = 130;
constexpr int kGainStep = 5;

struct GainRoom {
  GainRoom(Arena& arena, const AttentionShape& shape, const Codec& codec)
      : trial(arena, shape, codec), sums(arena.Take<double>(4)) {}

  TrialCopy trial;
  double* sums;  // |x|^2, |y - x|^2, |y|^2, |x - y|^2
};

// `fitted` has all else that the codec needs, so that it decodes at a gain of 1.
float FitGain(AttentionLayer& layer, const CodecUse& use, const FittedCodec& fitted) {
  Workspace& workspace = layer.workspace();
  Backend& backend = workspace.backend();
  auto room = LayOut<GainRoom>(workspace.job_arena(), layer.shape(), use.codec);
  room.trial.Make(layer, use.side, fitted);
  backend.Zero(room.sums, 4 * sizeof(double));
  const auto add = [&](const Matrix& x, const Matrix& y) {
    backend.AddSquaredError(x, y, room.sums);
    backend.AddSquaredError(y, x, room.sums + 2);
  };
  if (use.codec.gain_rule == GainRule::kSearch) {
    room.trial.Attend(layer, {0, layer.shape().length}, add);
  } else {
    const Heads& cache = layer.cache().side(use.side);
    for (int head = 0; head < cache.heads; ++head)
      add(cache.Head(head), room.trial.decoded().Head(head));
  }
  const std::vector<double> sums = DownloadAll(backend, room.sums, 4);
  const double x_squared = sums[0];
  const double y_squared = sums[2];
  // No gain changes a copy of zeros.
  if (y_squared == 0) return 1;
  if (use.codec.gain_rule == GainRule::kVariance)
    return static_cast<float>(std::sqrt(x_squared / y_squared));

  // |g y - x|^2 is a parabola in g, so the best gain is the one nearest to its vertex.
  const double vertex = 100 * (x_squared + y_squared - sums[1]) / (2 * y_squared);
  int best = kLowestGain;
  for (int gain = kLowestGain; gain <= kHighestGain; gain += kGainStep) {
    if (std::abs(gain - vertex) < std::abs(best - vertex)) best = gain;
  }
  return static_cast<float>(best / 100.0);
}

bool Clusters(const Codec& codec) {
  return codec.grid == kDictionaryGrid || codec.ledger == KeyGrouping::kKmeans;
}

}  // namespace

void Calibrate(AttentionLayer& layer, const CodecUse& use, FittedCodec& fitted) {
  Workspace& workspace = layer.workspace();
  const Codec& codec = use.codec;
  if (Clusters(codec)) {
    const auto clusterer = LayOut<Clusterer>(workspace.job_arena(), layer.shape(), codec);
    if (codec.grid == kDictionaryGrid) {
      fitted.dictionary = clusterer.FitDictionary(workspace, layer.cache().side(use.side));
    }
    if (codec.ledger == KeyGrouping::kKmeans) {
      fitted.centroids = clusterer.FitCentroids(workspace, layer.cache().keys);
    }
  }
  if (LevelsOf(codec.grid) == Levels::kFitted) {
    fitted.levels = LayOut<LevelFitter>(workspace.job_arena(), layer.shape(), codec)
                        .Fit(workspace, layer.cache().side(use.side), fitted.basis);
  }
  if (codec.gain_rule != GainRule::kFixed) fitted.gain = {FitGain(layer, use, fitted)};
}

int64_t CalibrationBytes(const AttentionShape& shape, const Codec& codec) {
  return std::max({Clusters(codec) ? BytesOf<Clusterer>(shape, codec) : 0,
                   LevelsOf(codec.grid) == Levels::kFitted ? BytesOf<LevelFitter>(shape, codec) : 0,
                   codec.gain_rule != GainRule::kFixed ? BytesOf<GainRoom>(shape, codec) : 0});
}

}  // namespace kvlab
