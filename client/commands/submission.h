#pragma once

#include "client/commands/commands.h"
#include "common/job/job.h"

namespace kvlab {

// The file, built-in or stored experiment that a command names, before its overrides.
Draft ReadSource(const Options& options);

// The experiment that the options name, with no text read. Only --extend asks the coordinator.
Draft ReadDraft(const Options& options);

// What `submit` and `run` send.
PrepareJob ReadSubmission(const Options& options);

}  // namespace kvlab
