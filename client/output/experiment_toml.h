#pragma once

#include <string>
#include <vector>

#include "common/reader/parser.h"

// Experiments and their parts as a file spells them, without the settings that are off.
namespace kvlab {

// As inline tables.
std::string QuantizerToml(const Quantizer& quantizer, const Experiment& experiment);
std::string EvictionToml(const Eviction& eviction, const Experiment& experiment);

// A line for each arm and each layer rule.
std::vector<std::string> ResolvedArmLines(const Experiment& experiment);

// A file that gives the draft's experiment from any folder. It leaves out the gaps and bars that
// name an arm which is gone, and has the matched arms as arms.
std::string ExperimentToml(const Draft& draft);

}  // namespace kvlab
