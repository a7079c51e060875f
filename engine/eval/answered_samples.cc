#include "engine/eval/answered_samples.h"

#include <algorithm>
#include <cstring>

#include "common/job/sample_file.h"

namespace kvlab {
namespace {

// Where the prompt first states the answer. One of a few letters would be found by chance.
std::optional<double> DepthOf(std::string_view answer, std::string_view prompt) {
  constexpr size_t kFewestBytes = 4;
  answer.remove_prefix(std::min(answer.find_first_not_of(" \n"), answer.size()));
  if (answer.size() < kFewestBytes) return std::nullopt;
  const auto* found =
      static_cast<const char*>(memmem(prompt.data(), prompt.size(), answer.data(), answer.size()));
  if (found == nullptr) return std::nullopt;
  return static_cast<double>(found - prompt.data()) / static_cast<double>(prompt.size());
}

}  // namespace

SamplePart AppendPart(std::string_view text, const Tokens& tokens, Prepared& prepared) {
  const int64_t begin = std::ssize(prepared.tokens);
  prepared.tokens.insert(prepared.tokens.end(), tokens.ids.begin(), tokens.ids.end());
  for (const int64_t offset : tokens.offsets)
    prepared.offsets.push_back(std::ssize(prepared.text) + offset);
  prepared.text += text;
  return {begin, std::ssize(prepared.tokens)};
}

SamplePart AppendBos(Prepared& prepared) {
  return AppendPart("", {{prepared.bos.value()}, {0}}, prepared);
}

void PrepareSampleFile(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared) {
  for (const std::vector<TextPart>& record :
       ParseSampleFile(job.text, job.experiment.text.source)) {
    Sample sample{{.span_end = std::ssize(prepared.samples) + 1}};
    std::string prompt;  // Up to the first answer.
    bool answered = false;
    for (const auto& [text, scored] : record) {
      const Tokens tokens = tokenizer.Encode(text);
      if (tokens.ids.empty() && scored)
        Refuse("sample {} has an answer of no token", sample.label.span_end);
      if (tokens.ids.empty()) continue;
      if (sample.parts.empty() && prepared.bos && tokens.ids.front() != *prepared.bos) {
        sample.parts.push_back(AppendBos(prepared));
      }
      if (sample.parts.empty() && scored) {
        Refuse("sample {} starts with an answer, which no token predicts; give it a prompt",
               sample.label.span_end);
      }
      SamplePart& part = sample.parts.emplace_back(AppendPart(text, tokens, prepared));
      part.scored = scored;
      if (scored) part.depth = DepthOf(text, prompt);
      answered = answered || scored;
      if (!answered) prompt += text;
    }
    prepared.samples.push_back(std::move(sample));
  }
}

}  // namespace kvlab
