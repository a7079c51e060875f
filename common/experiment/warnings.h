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

}  // namespace kvlab
