#include "engine/eval/positions.h"

#include <algorithm>

#include "common/base/error.h"

namespace kvlab {
namespace {

// The message starts with `subject`, and offers `remedy` beside RoPE scaling.
void CheckPositions(int64_t length, const Experiment& experiment, const ModelConfig& config,
                    std::string_view subject, std::string_view remedy) {
  if (config.dual_chunk_from != 0 && length > config.dual_chunk_from) {
    Refuse(
        "{} tokens need the dual_chunk_attention_config of config.json, which kvlab does not run; "
        "keep to {}, or remove that key to run plain attention",
        length, config.dual_chunk_from);
  }
  if (length <= config.max_positions) return;
  Refuse("{} past the model's {} positions; {}, or {}", subject, config.max_positions, remedy,
         experiment.model.rope.kind == RopeKind::kModels
             ? "stretch them with `rope` in [model] or a flag such as --rope yarn:4"
             : "a larger factor in `rope`");
}

}  // namespace

void CheckSpanPositions(const Experiment& experiment, const ModelConfig& config) {
  const int64_t longest = std::ranges::max(experiment.spans.contexts) + experiment.spans.scored;
  CheckPositions(longest, experiment, config, fmt::format("a span of {} tokens is", longest),
                 "give a smaller --context");
}

void CheckSamplePositions(int64_t number, int64_t length, const Experiment& experiment,
                          const ModelConfig& config) {
  CheckPositions(length, experiment, config,
                 fmt::format("sample {} has {} tokens,", number, length),
                 experiment.needles() ? "give a smaller --context" : "shorten it");
}

void CheckCalibrationPositions(const Experiment& experiment, const ModelConfig& config) {
  const int64_t needed = experiment.calibration.value().tokens;
  CheckPositions(needed, experiment, config, fmt::format("a calibration of {} tokens is", needed),
                 "give fewer");
}

}  // namespace kvlab
