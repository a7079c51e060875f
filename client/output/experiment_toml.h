#pragma once

#include <string>
#include <vector>

#include "common/reader/parser.h"

// Writes experiments and their parts as TOML, leaving out the settings that have their default.
namespace kvlab {

// These two return the settings as an inline TOML table.
std::string QuantizerToml(const Quantizer& quantizer, const Experiment& experiment);
std::string EvictionToml(const Eviction& eviction, const Experiment& experiment);

// Returns a line for each arm and each layer rule.
std::vector<std::string> ResolvedArmLines(const Experiment& experiment);

// Returns a file that gives the draft's experiment from any folder. Gaps and bars that name a
// removed arm are left out, and an arm that only a `match_bits` needs becomes an ordinary one.
std::string ExperimentToml(const Draft& draft);

}  // namespace kvlab
