#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/experiment/experiment.h"
#include "common/reader/arm_reader.h"
#include "common/reader/sources.h"

namespace kvlab {

// An experiment whose texts have not been read yet, so their hashes are still empty.
struct Draft {
  Experiment experiment;
  std::string model_named_at;  // Where the model was named ("FILE:LINE" or a flag), for errors.
  PendingSource text;
  PendingSource calibration;
  ArmGroups groups;
  std::filesystem::path folder;  // The paths of its scripts and tables are relative to this.
};

// Parses and checks an experiment file, and loads its scripts and tables but not its texts. `text`
// must come from NormalizeText(). `label` names it in errors. Relative paths start from `folder`.
Draft ParseExperiment(std::string_view text, const std::string& label,
                      const std::filesystem::path& folder);

// Parses the file of that name or, if there is none, the built-in experiment.
Draft OpenExperiment(const std::string& name_or_file);

// Parses a file of samples, records their number in `experiment`, and returns them as JSON lines.
std::string LoadSamples(const std::string& text, const PendingSource& source,
                        Experiment& experiment);

// Makes a draft that runs a stored experiment again, on the texts that the coordinator has.
Draft Repeat(Experiment stored, int64_t id);

// These implement --extend. They return the stored experiment `base`, whose id is `id`, with the
// arms and other entries of a new file added.
Draft ParseExtension(const Experiment& base, int64_t id, std::string_view text,
                     const std::string& label, const std::filesystem::path& folder);
Draft OpenExtension(const Experiment& base, int64_t id, const std::string& name_or_file);

// These are steps of ParseExperiment() that ParseExtension() also uses. ReadLists() reads [[arm]],
// [[bar]] and the other repeated tables.
Fields TopLevel(const TomlValue& root, KeyLines& lines);
void ReadCalibration(const Fields& top, const std::filesystem::path& folder, const KeyLines& lines,
                     Draft& draft);
void ReadLists(const Fields& top, KeyLines& lines, QuantizerReader& quantizers, ArmGroups& groups,
               Experiment& experiment);

}  // namespace kvlab
