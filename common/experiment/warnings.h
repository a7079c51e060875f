#pragma once

#include <string>
#include <vector>

#include "common/experiment/experiment.h"

// What is legal, but probably not meant. A warning is one line.
namespace kvlab {

// Those that the experiment itself shows.
std::vector<std::string> WarningsOf(const Experiment& experiment);

// For ArmResult::clamped.
std::string ClampWarning(const std::string& arms);

// How the warning starts that answers show nothing.
inline constexpr const char* kReferenceFails = "the reference itself fails most questions";

}  // namespace kvlab
