#pragma once

#include <string_view>

#include "common/experiment/sampling_checks.h"
#include "common/job/job.h"
#include "common/job/sample_file.h"
#include "engine/tokenizer/tokenizer.h"

// Tokenizes samples that have known answers, and appends their tokens and text to `prepared`.
namespace kvlab {

// The most tokens of filler text that a needle-in-a-haystack experiment uses. A quarter of the
// overall limit on tokens, kMaxEnd, is left for the hidden facts and the questions.
inline constexpr int64_t kMostHay = kMaxEnd / 4 * 3;

// Tokenizes `text` as the continuation of `before`, so that a tokenizer such as Llama 2's puts no
// space marker in front. The returned tokens cover only `text`.
Tokens EncodeWithin(const Tokenizer& tokenizer, std::string_view text,
                    std::string_view before = "");

// Given the `tokens` of `text`, returns the index of the token that contains byte `at`. If that
// token starts before `at` and has only white space from `at` on, returns the next token, if any.
int64_t FirstTokenFrom(const Tokens& tokens, std::string_view text, int64_t at);

// Appends `text` and its `tokens` to `prepared`, and returns their range in `prepared.tokens`.
SamplePart AppendPart(std::string_view text, const Tokens& tokens, Prepared& prepared);

// Appends the BOS token, which the model must have.
SamplePart AppendBos(Prepared& prepared);

// Returns where `answer` first occurs in `prompt`, as a fraction of the prompt's length. Returns
// nothing if it does not occur, or is so short that it could match by chance.
std::optional<double> DepthOf(std::string_view answer, std::string_view prompt);

// Tokenizes each answer together with the text before it but without the text after it, so that
// later text cannot change the answer's tokens.
Sample TokenizeSample(int64_t number, const std::vector<TextPart>& record,
                      const Tokenizer& tokenizer, Prepared& prepared);

void PrepareNeedles(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared);

}  // namespace kvlab
