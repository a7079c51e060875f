#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"

// Puts the results of several experiments, usually one experiment on several models, in one table.
namespace kvlab {

struct ModelRun {
  Report report;
  std::vector<JobStatus> jobs;  // They are read only for their failures.
  std::vector<ArmStatistics> statistics;
};

// Returns a short name for each run's model. No two are the same.
std::vector<std::string> ModelLabels(const std::vector<ModelRun>& runs);

// Returns the human-readable table of all the runs' arms.
TextTable ArmsAcrossModels(const std::vector<ModelRun>& runs);

// Returns warnings about what makes the runs hard to compare, such as different texts.
std::vector<std::string> LimitsAcrossModels(const std::vector<ModelRun>& runs);

// Returns LimitsAcrossModels(), and then each run's id, caveats and verdicts.
std::vector<std::string> NotesAcrossModels(const std::vector<ModelRun>& runs);

// Returns what `kvctl results` prints for several experiments, for any table but kTokens.
RenderedResults RenderAcrossModels(const std::vector<ModelRun>& runs, Format format,
                                   ResultsTable table);

}  // namespace kvlab
