#pragma once

#include "common/reader/parser.h"
#include "engine/eval/engine.h"

namespace kvlab {

enum class StudyTable { kSpans, kProbes };

// Runs, in this process, the experiment's jobs that `table` needs, and prints that table as TSV.
// The model and the texts must be on this machine.
void RunStudy(Device device, const EngineOptions& options, const Draft& draft, StudyTable table);

}  // namespace kvlab
