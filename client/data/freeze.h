#pragma once

#include "common/fetch/progress.h"
#include "common/job/job.h"
#include "common/reader/parser.h"

namespace kvlab {

// Makes an experiment ready to submit by reading and hashing its texts, downloading any if need be.
// `local` means that the workers run on this machine, so a model's folder must exist here.
PrepareJob Freeze(const Draft& draft, bool local, const DownloadProgress& progress);

}  // namespace kvlab
