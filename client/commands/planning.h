#pragma once

#include "client/commands/commands.h"

namespace kvlab {

// What `plan` prints. It queues nothing. In local mode it starts the worker, to learn its speed.
RenderedResults PlanSubmission(const Options& options);

}  // namespace kvlab
