#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

// Returns the model's lm_head matrix, [vocabulary, hidden].
StoredMatrix OutputHead(WeightSource& model);

struct HeadScratch {
  HeadScratch(Arena& arena, const PassShape& shape);

  Matrix reference_logits;  // [tiles.tokens, tiles.vocab], fp32.
  Matrix arm_logits;
  int32_t* true_ids;   // [tile]
  TokenScore* scores;  // [tile]
};

// Computes logits from the reference's and the arm's final hidden states, and compares them, for up
// to TilePlan::tokens tokens. `on_progress` gets the fraction that is done, and may throw.
std::vector<TokenScore> ScoreTokens(Workspace& workspace, const Matrix& reference,
                                    const Matrix& arm, std::span<const int32_t> true_ids,
                                    const std::function<void(double)>& on_progress);

}  // namespace kvlab
