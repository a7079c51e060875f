#include "engine/eval/positions.h"

#include <algorithm>

#include "common/base/error.h"

namespace kvlab {
namespace {

const char* RopeAdvice(const RopeScaling& rope) {
  return rope.kind == RopeKind::kModels
             ? "stretch them with `rope` in [model] or a flag such as --rope yarn:4"
             : "a larger factor in `rope`";
}

void RefuseDualChunk(int64_t tokens, const ModelConfig& config) {
  if (config.dual_chunk_from == 0 || tokens <= config.dual_chunk_from) return;
  Refuse(
      "{} tokens need the dual_chunk_attention_config of config.json, which kvlab does not run; "
      "keep to {}, or remove that key to run plain attention",
      tokens, config.dual_chunk_from);
}

}  // namespace

void CheckSpanPositions(const Experiment& experiment, const ModelConfig& config) {
  const Spans& spans = experiment.spans;
  const int64_t longest = std::ranges::max(spans.contexts) + spans.scored;
  RefuseDualChunk(longest, config);
  if (longest > config.max_positions) {
    Refuse("a span of {} tokens is past the model's {} positions; give a smaller --context, or {}",
           longest, config.max_positions, RopeAdvice(experiment.model.rope));
  }
}

void CheckSamplePositions(int64_t number, int64_t length, const Experiment& experiment,
                          const ModelConfig& config) {
  RefuseDualChunk(length, config);
  if (length > config.max_positions) {
    Refuse("sample {} has {} tokens, past the model's {} positions; {}, or {}", number, length,
           config.max_positions, experiment.needles() ? "give a smaller --context" : "shorten it",
           RopeAdvice(experiment.model.rope));
  }
}

void CheckCalibrationPositions(const Experiment& experiment, const ModelConfig& config) {
  const int64_t needed = experiment.calibration.value().tokens;
  RefuseDualChunk(needed, config);
  if (needed > config.max_positions) {
    Refuse("a calibration of {} tokens is past the model's {} positions; give fewer, or {}", needed,
           config.max_positions, RopeAdvice(experiment.model.rope));
  }
}

}  // namespace kvlab
