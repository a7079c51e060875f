#pragma once

#include "common/job.h"
#include "worker/checkpoint/config.h"
#include "worker/checkpoint/tokenizer.h"

namespace kvlab {

// Tokenizes the text and checks the experiment against the model. Fills all of the result but the
// pinned model and the tables.
Prepared PrepareText(const PrepareJob& job, const ModelConfig& config, const Tokenizer& tokenizer);

}  // namespace kvlab
