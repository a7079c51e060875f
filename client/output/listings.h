#pragma once

#include <string>
#include <vector>

#include "common/job/status.h"
#include "common/results/table.h"

// What `list`, `status`, `workers`, `show` and `watch` print.
namespace kvlab {

TextTable ExperimentsTable(const std::vector<ExperimentSummary>& experiments);
TextTable JobsTable(const std::vector<JobStatus>& jobs);
TextTable AttemptsTable(const std::vector<JobStatus>& jobs);
TextTable WorkersTable(const std::vector<WorkerStatus>& workers);

// The jobs, or with `attempts` every attempt. For people, the jobs are followed by the attempts of
// each job whose row cannot show them all, and by each distinct traceback.
std::string RenderStatus(const ExperimentStatus& status, bool attempts, Format format);

// What was frozen from the experiment's file (frozen.cc).
std::vector<std::string> FrozenLines(const StoredExperiment& stored);

// The experiment's file, under FrozenLines() as comments. The files that it
// extends and its scripts follow as comments, so that the whole is TOML (frozen.cc).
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
