#pragma once

#include "common/fetch/progress.h"
#include "common/job/job.h"
#include "common/reader/parser.h"

namespace kvlab {

// Reads and hashes the draft's texts, downloading a built-in one if need be. If the workers are
// `local`, a model folder must exist on this machine.
PrepareJob Freeze(const Draft& draft, bool local, const DownloadProgress& progress);

}  // namespace kvlab
