#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/experiment/experiment.h"
#include "common/reader/arm_reader.h"
#include "common/reader/text_source.h"

namespace kvlab {

// An experiment whose texts have not been read, so that their hashes are still empty.
struct Draft {
  Experiment experiment;
  std::string model_named_at;
  PendingSource text;
  PendingSource calibration;
  ArmGroups groups;
  std::filesystem::path folder;  // Where the names of its scripts and tables start.
};

// Parses and checks a whole experiment file; opens its scripts and tables, but no text. `text` is
// normalized, `label` names the file in errors, and relative paths start from `folder`.
Draft ParseExperiment(std::string_view text, const std::string& label,
                      const std::filesystem::path& folder);

// ParseExperiment of the file of that name, or else of the built-in experiment.
Draft OpenExperiment(const std::string& name_or_file);

// Counts the samples of `text`, which came from `source`, into the experiment. Returns the text as
// it is stored.
std::string LoadSamples(const std::string& text, const PendingSource& source,
                        Experiment& experiment);

// A stored experiment, to run again. Its texts are those that the coordinator has.
Draft Repeat(Experiment stored, int64_t id);

// The experiment `base`, whose id is `id`, with what a file adds to it.
Draft ParseExtension(const Experiment& base, int64_t id, std::string_view text,
                     const std::string& label, const std::filesystem::path& folder);
Draft OpenExtension(const Experiment& base, int64_t id, const std::string& name_or_file);

}  // namespace kvlab
