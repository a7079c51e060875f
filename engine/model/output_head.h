#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

// [vocabulary, hidden]
StoredMatrix OutputHead(WeightSource& model);

struct HeadScratch {
  HeadScratch(Arena& arena, const PassShape& shape);

  Matrix reference_logits;  // [tile, vocabulary tile], fp32.
  Matrix arm_logits;
  int32_t* true_ids;   // [tile]
  TokenScore* scores;  // [tile]
};

// Computes and compares two passes' logits from their final hidden states, for at most one tile of
// tokens. `on_progress` gets the share of the vocabulary that is done, and may throw.
std::vector<TokenScore> ScoreTokens(Workspace& workspace, const Matrix& reference,
                                    const Matrix& arm, std::span<const int32_t> true_ids,
                                    const std::function<void(double)>& on_progress);

}  // namespace kvlab
