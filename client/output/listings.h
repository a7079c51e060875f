#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/job/status.h"
#include "common/results/table.h"

// What `list`, `disk`, `status`, `workers`, `show` and `watch` print.
namespace kvlab {

struct ListFilter {
  bool rounds = false;                  // Also show the experiments that searches ran.
  std::string name;                     // Matches any part of a name, ignoring case.
  std::vector<ExperimentState> states;  // If it is empty, any state matches.
  std::optional<int64_t> count;         // Show at most this many, keeping the latest.
};

std::vector<ExperimentSummary> Filtered(std::vector<ExperimentSummary> all,
                                        const ListFilter& filter);

// Returns a line that counts the unfinished experiments that `kvctl search` queued (its "rounds"),
// or "" if there are none.
std::string UnfinishedRoundsLine(const std::vector<ExperimentSummary>& all);

// Returns a table of each experiment's disk use. The experiments that `kvctl search` queued (its
// "rounds") are added up in one row, unless `each_round` is true.
TextTable DiskTable(const DiskUse& use, bool each_round);

TextTable ExperimentsTable(const std::vector<ExperimentSummary>& experiments);
TextTable WorkersTable(const std::vector<WorkerStatus>& workers);

// Returns a table with a row for each job, or for each attempt if `attempts` is set. Human-readable
// formats also list the attempts of jobs that were retried, and each distinct traceback.
std::string RenderStatus(const ExperimentStatus& status, bool attempts, Format format);

// Describes the experiment as it was stored. This and RenderFrozen() are in frozen.cc.
std::vector<std::string> FrozenLines(const StoredExperiment& stored);

// Returns the experiment's TOML file for `kvctl show`. Its description from FrozenLines(), the
// files that it extends and its scripts are all included as TOML comments.
std::string RenderFrozen(const StoredExperiment& stored);

// Returns a bar such as "[#####     ]  50%".
std::string ProgressBar(double fraction);

// Returns how long a finished experiment took ("in 3m 10s"), what an unfinished one waits for
// ("waiting for a worker"), or its remaining time ("40s left"). Returns "" if none is known.
std::string TimePhrase(const ExperimentStatus& status);

std::string Headline(const ExperimentStatus& status);

std::vector<std::string> LiveLines(const ExperimentStatus& status);

}  // namespace kvlab
