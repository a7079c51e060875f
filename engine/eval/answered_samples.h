#pragma once

#include <string_view>

#include "common/experiment/sampling_checks.h"
#include "common/job/job.h"
#include "engine/tokenizer/tokenizer.h"

// Samples with answers. Each function fills a Prepared's samples, tokens, offsets and text.
namespace kvlab {

// The most tokens of its text that needles use. It leaves room for the facts and questions.
inline constexpr int64_t kMostHay = kMaxEnd / 4 * 3;

// The tokens of `text` in the middle of a longer one, where a tokenizer such as Llama 2's puts no
// space marker in front. None of them takes in any of `before`, which is what the text follows.
Tokens EncodeWithin(const Tokenizer& tokenizer, std::string_view text,
                    std::string_view before = "");

// The first of `tokens` that spells any of their `text` from byte `at` on.
int64_t FirstTokenFrom(const Tokens& tokens, std::string_view text, int64_t at);

// `tokens` are those of `text`, and both go to the end of what `prepared` has.
SamplePart AppendPart(std::string_view text, const Tokens& tokens, Prepared& prepared);

// A part with the BOS of `prepared`, which has one.
SamplePart AppendBos(Prepared& prepared);

void PrepareSampleFile(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

void PrepareNeedles(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

}  // namespace kvlab
