#pragma once

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

// These refuse an experiment whose spans, or whose calibration, need more positions than the model
// has. The second is only for an experiment that has a calibration.
void CheckSpanPositions(const Experiment& experiment, const ModelConfig& config);
void CheckCalibrationPositions(const Experiment& experiment, const ModelConfig& config);

// Cuts the text into samples, and checks the experiment against the model. Fills all of the result
// but the pinned model and the tables.
Prepared PrepareText(const PrepareJob& job, const ModelConfig& config, const Tokenizer& tokenizer);

// The tokens to calibrate on, with the BOS in place; none if the experiment has nothing to
// calibrate. Refuses tokens that overlap a span, since tables fitted to them would flatter their
// arm. Overlap is found by position if the text starts with them, and else by a shared run.
std::vector<int32_t> CalibrationTokens(const PrepareJob& job, const Prepared& prepared,
                                       const ModelConfig& config, const Tokenizer& tokenizer);

}  // namespace kvlab
