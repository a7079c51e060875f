#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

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

// Compares two passes over the whole vocabulary, a tile of it at a time, from the final hidden
// states of at most one tile of tokens. `on_progress` gets the share that is done, and may throw.
std::vector<TokenScore> ScoreTokens(Workspace& workspace, const Matrix& reference,
                                    const Matrix& arm, std::span<const int32_t> true_ids,
                                    const std::function<void(double)>& on_progress);

}  // namespace kvlab
