#pragma once

#include <string>
#include <vector>

#include "common/experiment/experiment.h"

// One-line warnings of what is legal but probably not meant.
namespace kvlab {

// The warnings that need no model and no results.
std::vector<std::string> WarningsOf(const Experiment& experiment);

// Returns the warning that a scale or an outlier of `arms` may have been clamped to fp16's range.
std::string ClampWarning(const std::string& arms);

// The start of the warning that the answers are too hard even for the unquantized model.
inline constexpr const char* kReferenceFails = "the reference itself fails most questions";

}  // namespace kvlab
