#pragma once

#include "common/experiment/experiment.h"

namespace kvlab {

inline constexpr int64_t kMaxScored = int64_t{1} << 18;
inline constexpr int64_t kMaxEnd = int64_t{1} << 24;
inline constexpr int kMaxSamples = 5000;

// Checks the experiment's [spans], [samples] or [needles] table. CheckExperiment() calls it.
void CheckSampling(const Experiment& experiment);

}  // namespace kvlab
