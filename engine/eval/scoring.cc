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
  // KL can be negative only through rounding error.
  figures.kl.push_back(std::max(kl, 0.0F));
  figures.log_prob.push_back(log_prob);
  figures.ref_log_prob.push_back(ref_log_prob);
  figures.top1.push_back(score.arm.best == score.reference.best ? 1 : 0);
}

TokenFigures FiguresOf(const Span& sample, std::span<const TokenScore> scores) {
  TokenFigures figures;
  for (const TokenScore& score : scores) Append(score, figures);
  auto score = scores.begin();
  for (const Answer& answer : sample.answers) {
    AnswerFigures& found = figures.answers.emplace_back(AnswerFigures{answer, true, true});
    for (int64_t token = answer.begin; token < answer.end; ++token, ++score) {
      found.exact &= score->arm.best == sample.tokens[token];
      found.ref_exact &= score->reference.best == sample.tokens[token];
    }
  }
  return figures;
}

}  // namespace

std::vector<TokenFigures> ScorePasses(Workspace& workspace, const Matrix& reference,
                                      const Matrix& arm, const PassInput& input,
                                      JobMonitor& monitor) {
  const std::vector<int32_t> true_ids = input.TrueIds();
  std::vector<TokenScore> scores;
  TokenFigures so_far;
  for (const TokenRange& tile : Tiles({0, arm.rows}, workspace.shape().tiles.tokens)) {
    const auto advance = [&](double share) {
      monitor.Advance(std::lerp(tile.begin, tile.end, share) / static_cast<double>(arm.rows));
    };
    for (const TokenScore& score : ScoreTokens(
             workspace, reference.Rows(tile.begin, tile.size()), arm.Rows(tile.begin, tile.size()),
             std::span(true_ids).subspan(tile.begin, tile.size()), advance)) {
      Append(scores.emplace_back(score), so_far);
    }
    monitor.SetRunningFigures(so_far);
    advance(1);
  }
  std::vector<TokenFigures> figures;
  std::span<const TokenScore> rest = scores;
  for (size_t i = 0; i < input.samples.size(); ++i) {
    figures.push_back(FiguresOf(input.samples[i], rest.first(input.sequences[i].scored())));
    rest = rest.subspan(input.sequences[i].scored());
  }
  return figures;
}

}  // namespace kvlab
