#pragma once

#include "common/reader/parser.h"
#include "engine/eval/engine.h"

namespace kvlab {

enum class StudyTable { kSpans, kProbes };

// Runs the jobs behind one table of the results, in this process, and prints that table as TSV.
// The model and the texts must be on this machine.
void RunStudy(Device device, const EngineOptions& options, const Draft& draft, StudyTable table);

}  // namespace kvlab
