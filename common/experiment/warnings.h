#pragma once

#include <string>
#include <vector>

#include "common/experiment/experiment.h"

// One-line warnings of what is legal but probably not meant.
namespace kvlab {

// The warnings that need no model and no results.
std::vector<std::string> WarningsOf(const Experiment& experiment);

// The warning for arms whose results have ArmResult::clamped.
std::string ClampWarning(const std::string& arms);

// The start of the warning that the answers are too hard even for the unquantized model.
inline constexpr const char* kReferenceFails = "the reference itself fails most questions";

}  // namespace kvlab
