#pragma once

#include <string_view>

#include "common/experiment/sampling_checks.h"
#include "common/job/job.h"
#include "engine/tokenizer/tokenizer.h"

// Samples with answers. Each function fills a Prepared's samples, tokens, offsets and text.
namespace kvlab {

// The most tokens of a text to hide needles in. The rest of kMaxEnd is for facts and questions.
inline constexpr int64_t kMostHay = kMaxEnd / 4 * 3;

// Tokenizes `text` as the continuation of `before`, so that a tokenizer such as Llama 2's puts no
// space marker in front. No token reaches back into `before`.
Tokens EncodeWithin(const Tokenizer& tokenizer, std::string_view text,
                    std::string_view before = "");

// The first of `tokens` that spells any of their `text` from byte `at` on.
int64_t FirstTokenFrom(const Tokens& tokens, std::string_view text, int64_t at);

// Appends `text` and its `tokens` to `prepared`, and returns where the tokens lie.
SamplePart AppendPart(std::string_view text, const Tokens& tokens, Prepared& prepared);

// Appends the BOS token, which the model must have.
SamplePart AppendBos(Prepared& prepared);

void PrepareSampleFile(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

void PrepareNeedles(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

}  // namespace kvlab
