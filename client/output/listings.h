#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/job/status.h"
#include "common/results/table.h"

// What `list`, `disk`, `status`, `workers`, `show` and `watch` print.
namespace kvlab {

// Which experiments a listing shows.
struct ListFilter {
  bool rounds = false;                  // Whether to show the rounds of searches too.
  std::string name;                     // A part of the name, in any case.
  std::vector<ExperimentState> states;  // If it is empty, any state matches.
  std::optional<int64_t> count;         // Only the latest so many of those that match.
};

// Returns the experiments that match `filter`, in the order of `all` (oldest first).
std::vector<ExperimentSummary> Filtered(std::vector<ExperimentSummary> all,
                                        const ListFilter& filter);

// Returns a line that counts the queued or running rounds of searches in `all`, or "" if none.
std::string UnfinishedRoundsLine(const std::vector<ExperimentSummary>& all);

// Returns each experiment's disk use and a total. Searches' rounds share a row unless `each_round`.
TextTable DiskTable(const DiskUse& use, bool each_round);

TextTable ExperimentsTable(const std::vector<ExperimentSummary>& experiments);
TextTable WorkersTable(const std::vector<WorkerStatus>& workers);

// Returns a table of the jobs, or with `attempts` of every attempt. For people, the jobs are
// followed by the attempts that their rows cannot show, and by each distinct traceback.
std::string RenderStatus(const ExperimentStatus& status, bool attempts, Format format);

// Describes the experiment as it was stored. This and RenderFrozen() are in frozen.cc.
std::vector<std::string> FrozenLines(const StoredExperiment& stored);

// The experiment's file, as valid TOML. FrozenLines() come before it as comments, and the files
// that it extends and its scripts come after it in the same way.
std::string RenderFrozen(const StoredExperiment& stored);

// Returns a bar such as "[#####     ]  50%".
std::string ProgressBar(double fraction);

// Returns a phrase such as "in 3m 10s", "waiting for a worker" or "40s left", or else "".
std::string TimePhrase(const ExperimentStatus& status);

// Returns a line with the experiment's name, its state and the time left.
std::string Headline(const ExperimentStatus& status);

// Returns the overall progress bar with Headline(), then lines for the first few running jobs.
std::vector<std::string> LiveLines(const ExperimentStatus& status);

}  // namespace kvlab
