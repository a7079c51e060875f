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
  std::vector<ExperimentState> states;  // Empty: any.
  std::optional<int64_t> count;         // Only the latest so many of those that match.
};

// Keeps the order of `all`, which has the oldest first.
std::vector<ExperimentSummary> Filtered(std::vector<ExperimentSummary> all,
                                        const ListFilter& filter);

// Says how many of them are rounds that are queued or running. Empty if none is.
std::string UnfinishedRoundsLine(const std::vector<ExperimentSummary>& all);

// Its last row is the sum of the others. Searches' rounds share one row, unless `each_round`.
TextTable DiskTable(const DiskUse& use, bool each_round);

TextTable ExperimentsTable(const std::vector<ExperimentSummary>& experiments);
TextTable WorkersTable(const std::vector<WorkerStatus>& workers);

// The jobs, or with `attempts` every attempt. For people, the jobs are followed by the attempts of
// each job whose row cannot show them all, and by each distinct traceback.
std::string RenderStatus(const ExperimentStatus& status, bool attempts, Format format);

// Describes the experiment as it was stored. This and RenderFrozen() are in frozen.cc.
std::vector<std::string> FrozenLines(const StoredExperiment& stored);

// The experiment's file, as valid TOML. FrozenLines() come before it as comments, and the files
// that it extends and its scripts come after it in the same way.
std::string RenderFrozen(const StoredExperiment& stored);

// "[#####     ]  50%"
std::string ProgressBar(double fraction);

// "in 3m 10s", "waiting for a worker", "40s left" or nothing.
std::string TimePhrase(const ExperimentStatus& status);

// Where the experiment stands, with the time left.
std::string Headline(const ExperimentStatus& status);

// The whole run's bar and Headline(), then lines for the first few running jobs.
std::vector<std::string> LiveLines(const ExperimentStatus& status);

}  // namespace kvlab
