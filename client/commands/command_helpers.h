#pragma once

#include <string>
#include <vector>

#include "client/commands/live_view.h"
#include "client/connection/coordinator.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "client/output/results.h"
#include "common/base/spelling.h"

// Helper functions that several of kvctl's commands use.
namespace kvlab {

// Data goes to standard output, and caveats to standard error.
void Print(const std::string& data);
void PrintRendered(const RenderedResults& results);

// Returns the id that `name` means now, so that a later submit cannot redirect the command.
std::string FindId(Coordinator& coordinator, std::string name);

// Restarts the local worker if jobs are waiting, and returns `coordinator`. Commands that only read
// call it, so that any command gets interrupted work going again.
Coordinator& Resumed(Coordinator& coordinator);

// Returns the experiment's report. Refuses a dump, which has no results.
Report ReportWithResults(Coordinator& coordinator, const std::string& id);

// Throws the error of the experiment's first failed job, if it failed.
void ThrowIfFailed(const ExperimentStatus& status);

std::vector<std::string> TextsToSend(const PrepareJob& job);

// Warns of workers that use the CPU although they have a GPU, once the first job has started.
void WarnOfIdleCards(Coordinator& coordinator, const ExperimentStatus& status, LiveView& view);

// Returns one line of progress, for a log rather than a terminal.
std::string PlainLine(const ExperimentStatus& status);

}  // namespace kvlab
