#pragma once

#include <string_view>

#include "common/fetch/progress.h"
#include "common/job/job.h"
#include "engine/architectures/config.h"

namespace kvlab {

// Tokenizes a file of samples as a worker would, and returns the samples and warnings. Throws if
// the samples are too long. If `config` or the tokenizer is missing, or kvlab generates the samples
// itself, it only estimates their length, and returns a warning if they may be too long.
Prepared CheckSampleLimits(const Experiment& experiment, std::string_view sample_file,
                           const ModelConfig* config, const DownloadProgress& progress);

}  // namespace kvlab
