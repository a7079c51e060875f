#pragma once

#include <string>
#include <vector>

#include "common/experiment/experiment.h"

namespace kvlab {

// Returns a one-line warning for each setting that is legal but is probably a mistake.
std::vector<std::string> WarningsOf(const Experiment& experiment);

// Returns the warning that a scale or an outlier of `arms` may have been clamped to fp16's range.
std::string ClampWarning(const std::string& arms);

// This starts the warning that even the uncompressed model gets most answers wrong.
inline constexpr const char* kReferenceFails = "the reference itself fails most questions";

}  // namespace kvlab
