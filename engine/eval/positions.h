#pragma once

#include "engine/architectures/config.h"

// These refuse an experiment that needs more positions than its model has.
namespace kvlab {

void CheckSpanPositions(const Experiment& experiment, const ModelConfig& config);
void CheckSamplePositions(int64_t number, int64_t length, const Experiment& experiment,
                          const ModelConfig& config);
// The experiment must have a calibration.
void CheckCalibrationPositions(const Experiment& experiment, const ModelConfig& config);

}  // namespace kvlab
