#pragma once

#include <string_view>

#include "common/fetch/progress.h"
#include "common/job/job.h"
#include "engine/architectures/config.h"

namespace kvlab {

// Tokenizes a file of samples as a worker will, so it refuses those that are too long, alone or
// together, and returns the same samples and warnings. Where the tokens cannot be counted, because
// there is no `config` or tokenizer here or the samples are needles, it warns if they may be too
// many.
Prepared CheckSampleLimits(const Experiment& experiment, std::string_view sample_file,
                           const ModelConfig* config, const DownloadProgress& progress);

}  // namespace kvlab
