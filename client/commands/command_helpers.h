#pragma once

#include <string>
#include <vector>

#include "client/commands/live_view.h"
#include "client/connection/coordinator.h"
#include "client/output/across_models.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "client/output/results.h"
#include "client/report/contents.h"
#include "common/base/spelling.h"

namespace kvlab {

inline constexpr const char* kArmHelp =
    "An arm of the latest experiment, or of another one as ID:ARM or NAME:ARM";

// These print data to standard output. PrintRendered() also prints caveats to standard error.
void Print(const std::string& data);
void PrintRendered(const RenderedResults& results);

// Resolves an experiment's name to the id of its latest run. A command does this once, so that it
// stays with that run even if another is submitted under the same name.
std::string FindId(Coordinator& coordinator, std::string name);

// Starts a local worker if an experiment is unfinished and none is running, and returns
// `coordinator`. Read-only commands call this too, so that any command resumes interrupted work.
Coordinator& Resumed(Coordinator& coordinator);

Report ReportWithResults(Coordinator& coordinator, const std::string& id);

// Returns the id for each of `names`, as FindId() does. Refuses an experiment that is named twice.
std::vector<std::string> FindIds(Coordinator& coordinator, const std::vector<std::string>& names);

// Returns the report of a single run or, for several runs, a report that compares them.
std::string RenderAnyReport(const std::vector<ModelRun>& runs, ReportFormat format);

// If the experiment has failed, throws the error of its first failed job.
void ThrowIfFailed(const ExperimentStatus& status);

std::vector<std::string> TextsToSend(const PrepareJob& job);

// Warns of workers that use the CPU although they have a GPU. It checks only once per command, as
// soon as `status` shows that a job has started.
void WarnOfIdleCards(Coordinator& coordinator, const ExperimentStatus& status, LiveView& view);

// Returns the progress as one line, for use when standard error is not a terminal.
std::string PlainLine(const ExperimentStatus& status);

}  // namespace kvlab
