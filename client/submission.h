#pragma once

#include "client/commands.h"
#include "common/job.h"

namespace kvlab {

// What `submit` and `run` send. Only --extend makes it ask the coordinator.
PrepareJob ReadSubmission(const Options& options);

}  // namespace kvlab
