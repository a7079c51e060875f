#pragma once

#include <string>
#include <vector>

#include "client/commands/commands.h"
#include "client/commands/live_view.h"
#include "client/connection/coordinator.h"

// What commands in several files share.
namespace kvlab {

// To standard output.
void Print(const std::string& data);

// The id that `name` stands for now, so that a later submit does not change what a command follows.
std::string FindId(Coordinator& coordinator, std::string name);

// The coordinator, for a command that only reads.
Coordinator& Resumed(Coordinator& coordinator);

// Freeze(), showing any download.
PrepareJob FreezeWithProgress(const Draft& draft, const Options& options);

std::vector<std::string> TextsToSend(const PrepareJob& job);

// Says which workers are on the CPU beside a card, once in a command, when a job has first started.
void WarnOfIdleCards(Coordinator& coordinator, const ExperimentStatus& status, LiveView& view);

// Progress for a log rather than a terminal.
std::string PlainLine(const ExperimentStatus& status);

}  // namespace kvlab
