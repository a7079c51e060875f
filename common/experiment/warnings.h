#pragma once

#include <string>
#include <vector>

#include "common/experiment/experiment.h"

namespace kvlab {

// Returns a one-line warning for each setting that is legal but is probably a mistake.
std::vector<std::string> WarningsOf(const Experiment& experiment);

// Returns the warning that the arms named in `arms` may have stored a number too large for fp16.
std::string ClampWarning(const std::string& arms);

// The first words of the warning that is given when even the reference gets most answers wrong.
inline constexpr const char* kReferenceFails = "the reference itself fails most questions";

// Warns if a file that is read as plain text has a name that ends in .json, .jsonl or .ndjson.
// `text.source` may name several files, as in "a.txt + b.jsonl".
void WarnOfRecords(const TextSpec& text, std::vector<std::string>& warnings);

}  // namespace kvlab
