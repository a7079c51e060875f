#include "engine/eval/scoring.h"

#include <cmath>

#include "engine/model/output_head.h"

namespace kvlab {
namespace {

void Append(const TokenScore& score, TokenFigures& figures) {
  const auto kl = static_cast<float>(score.Kl());
  const auto log_prob = static_cast<float>(score.arm.TrueLogProb());
  const auto ref_log_prob = static_cast<float>(score.reference.TrueLogProb());
  if (std::isfinite(kl) && ref_log_prob == -INFINITY) {
    Refuse("the model gives a token of the text a probability of 0, so its perplexity is infinite");
  }
  if (!std::isfinite(kl + log_prob + ref_log_prob)) FailNonFinite("the output layer");
  // Only rounding makes a KL negative.
  figures.kl.push_back(std::max(kl, 0.0F));
  figures.log_prob.push_back(log_prob);
  figures.ref_log_prob.push_back(ref_log_prob);
  figures.top1.push_back(score.arm.best == score.reference.best ? 1 : 0);
}

}  // namespace

TokenFigures ScorePasses(Workspace& workspace, const Matrix& reference, const Matrix& arm,
                         std::span<const int32_t> true_ids, JobMonitor& monitor) {
  TokenFigures figures;
  for (const TokenRange& tile : Tiles({0, arm.rows}, workspace.shape().tiles.tokens)) {
    const auto advance = [&](double share) {
      monitor.Advance(std::lerp(tile.begin, tile.end, share) / static_cast<double>(arm.rows));
    };
    for (const TokenScore& score : ScoreTokens(
             workspace, reference.Rows(tile.begin, tile.size()), arm.Rows(tile.begin, tile.size()),
             true_ids.subspan(tile.begin, tile.size()), advance)) {
      Append(score, figures);
    }
    monitor.SetRunningFigures(figures);
    advance(1);
  }
  return figures;
}

}  // namespace kvlab
