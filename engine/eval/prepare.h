#pragma once

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

// These fail if the spans, or the calibration tokens, are longer than the model's maximum context.
// Call the second only if the experiment has a calibration text.
void CheckSpanPositions(const Experiment& experiment, const ModelConfig& config);
void CheckCalibrationPositions(const Experiment& experiment, const ModelConfig& config);

// Cuts the text into samples, and checks the experiment against the model. The caller fills in the
// result's `model` and `tables`.
Prepared PrepareText(const PrepareJob& job, const ModelConfig& config, const Tokenizer& tokenizer);

// Returns the calibration tokens (BOS included), or none if nothing needs calibration. Fails if
// they overlap an evaluated span, because tables fitted to that text would flatter their arm.
// Overlap means the same positions in the same text, or a long run of identical tokens.
std::vector<int32_t> CalibrationTokens(const PrepareJob& job, const Prepared& prepared,
                                       const ModelConfig& config, const Tokenizer& tokenizer);

// Returns the passages on which the moments of attention are gathered, or none if no quantizer
// needs them. They are cut from the calibration text, or else from the built-in one, and every
// second one ends with a copy of an earlier part of itself. Fails on overlap, as above.
std::vector<Span> MomentPassages(const PrepareJob& job, Prepared& prepared,
                                 const ModelConfig& config, const Tokenizer& tokenizer);

// Returns about how many tokens those passages have at most.
int64_t MomentTokens(const Experiment& experiment);

}  // namespace kvlab
