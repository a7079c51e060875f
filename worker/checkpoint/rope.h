#pragma once

#include "worker/checkpoint/config.h"
#include "worker/checkpoint/json_fields.h"

namespace kvlab {

inline constexpr int64_t kMaxPositions = int64_t{1} << 40;

// Sets the frequencies and the gain from `text`, the text model's part of config.json, and
// stretches max_positions. `scaling` replaces the file's own. `config` has its architecture,
// head_dim and max_positions already.
void ReadRope(const JsonField& text, const RopeScaling& scaling, ModelConfig& config);

}  // namespace kvlab
