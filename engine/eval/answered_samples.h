#pragma once

#include <string_view>

#include "common/job/job.h"
#include "engine/tokenizer/tokenizer.h"

// Samples with answers. Each function fills a Prepared's samples, tokens, offsets and text.
namespace kvlab {

// `tokens` are those of `text`, and both go to the end of what `prepared` has.
SamplePart AppendPart(std::string_view text, const Tokens& tokens, Prepared& prepared);

// A part with the BOS of `prepared`, which has one.
SamplePart AppendBos(Prepared& prepared);

void PrepareSampleFile(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

void PrepareNeedles(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

}  // namespace kvlab
