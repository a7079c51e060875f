#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/experiment.h"

namespace kvlab {

// A model or a text that has yet to be opened.
struct PendingSource {
  std::string location;  // From client/experiment/sources.h.
  std::string named_at;  // For errors: "FILE:LINE", or the flag.
};

// An experiment whose texts have not been read, so that their hashes are still empty.
struct Draft {
  Experiment experiment;
  std::string model_named_at;
  PendingSource text;
  PendingSource calibration;
};

// Parses and checks a whole experiment file; opens none of its sources. `text` is normalized,
// `label` names the file in errors, and relative paths start from `folder`.
Draft ParseExperiment(std::string_view text, const std::string& label,
                      const std::filesystem::path& folder);

// ParseExperiment of the file of that name, or else of the built-in experiment.
Draft OpenExperiment(const std::string& name_or_file);

}  // namespace kvlab
