#pragma once

#include "common/experiment/experiment.h"

namespace kvlab {

inline constexpr int64_t kMaxScored = int64_t{1} << 18;
inline constexpr int64_t kMaxEnd = int64_t{1} << 24;
inline constexpr int kMaxSamples = 5000;

// The part of CheckExperiment() that checks the spans, the file of samples or the needles.
void CheckSampling(const Experiment& experiment);

}  // namespace kvlab
