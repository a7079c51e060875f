#include "engine/eval/record_tokens.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "common/experiment/warnings.h"
#include "engine/eval/answered_samples.h"

namespace kvlab {
namespace {

// Collects warnings about records, and merges those with the same text. The last "{}" in a warning
// is replaced by the numbers of the records that it applies to.
class RecordWarnings {
 public:
  void Add(const std::string& text, int64_t number) {
    numbers_[text].push_back(std::to_string(number));
  }

  void AppendTo(std::vector<std::string>& warnings) const {
    for (const auto& [text, numbers] : numbers_)
      warnings.push_back(std::string(text).replace(text.rfind("{}"), 2, FewNames(numbers)));
  }

 private:
  std::map<std::string, std::vector<std::string>> numbers_;
};

std::string JoinedText(const std::vector<TextPart>& parts) {
  std::string text;
  for (const TextPart& part : parts) text += part.text;
  return text;
}

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

// LongBench also tests models that are not tuned for chat, so its records need no template.
bool UsesTemplate(const SampleRecord& record, ChatRenderer& chats) {
  return !record.chat.empty() && (!record.long_bench || chats.HasTemplate());
}

// Cuts a rendered LongBench record into context, question and answer. The template's own tokens
// around the answer are not scored.
std::vector<TextPart> AroundQuestion(const SampleRecord& record, const RenderedChat& chat) {
  const std::string text = JoinedText(chat.parts);
  const std::string_view question = Trimmed(record.parts.at(1).text);
  const std::string_view answer = Trimmed(record.parts.at(2).text);
  const size_t turn = chat.parts.front().text.size();
  const size_t question_at = text.rfind(question, turn);
  // A short answer such as "A" may also occur inside the template's tags, so prefer a place where
  // it stands between tags or white space.
  size_t answer_at = text.find(answer, turn);
  for (size_t at = answer_at; at != std::string::npos; at = text.find(answer, at + 1)) {
    const auto among = [&](std::string_view set, size_t i) {
      return i >= text.size() || set.find(text[i]) != std::string_view::npos;
    };
    if ((at != turn && !among(" \n>]", at - 1)) || !among(" \n<[", at + answer.size())) continue;
    answer_at = at;
    break;
  }
  if (answer_at == std::string::npos || question_at + question.size() > turn ||
      question_at == std::string::npos) {
    Refuse("{}: the model's chat template changes the question or the answer", record.place);
  }
  return {{text.substr(0, question_at)},
          {.text = text.substr(question_at, answer_at - question_at), .question = true},
          {std::string(answer), /*scored=*/true}};
}

// Tokenizes a rendered chat as one text and, like transformers, adds no BOS token. A token is
// scored if it ends inside a scored part. White space after the end of a turn is not scored.
Sample TokenizeChat(int64_t number, const std::vector<TextPart>& parts, const Tokenizer& tokenizer,
                    Prepared& prepared) {
  const std::string text = JoinedText(parts);
  Tokens tokens = tokenizer.Encode(text);
  const auto offset = [&](int64_t token) {
    return token < std::ssize(tokens.ids) ? tokens.offsets[token] : std::ssize(text);
  };
  const int64_t base = std::ssize(prepared.tokens);
  Sample sample{{.span_end = number}};
  int64_t taken = 0;
  int64_t at = 0;
  for (const TextPart& part : parts) {
    const int64_t begin = std::exchange(at, at + std::ssize(part.text));
    if (part.question)
      sample.questions_from = std::max<int64_t>(FirstTokenFrom(tokens, text, begin), 1);
    if (!part.scored) continue;
    const int64_t first = std::max({FirstTokenFrom(tokens, text, begin), taken, int64_t{1}});
    const std::string_view said = Trimmed(part.text);
    const int64_t last_byte = begin + (said.data() - part.text.data()) + std::ssize(said);
    int64_t end = std::ranges::lower_bound(tokens.offsets, last_byte) - tokens.offsets.begin();
    // The part may end inside a token. That happens if the template closes a turn with one token
    // when it is the chat's last, and with another when more turns follow. The cut token is not
    // scored, and nor is any white space before it.
    const auto blank = [&](int64_t from, int64_t to) {
      return Trimmed(std::string_view{text}.substr(from, to - from)).empty();
    };
    if (!blank(last_byte, offset(end))) {
      --end;
      while (end > first && offset(end - 1) < offset(end) && blank(offset(end - 1), offset(end)))
        --end;
    }
    if (end <= first) continue;
    if (first > taken) sample.parts.push_back({base + taken, base + first});
    sample.parts.push_back(
        {base + first, base + end, /*scored=*/true, DepthOf(part.text, parts.front().text)});
    taken = end;
  }
  if (taken == 0) Refuse("the model's chat template leaves nothing to score in sample {}", number);
  const std::string_view kept = std::string_view{text}.substr(0, offset(taken));
  tokens.ids.resize(taken);
  tokens.offsets.resize(taken);
  AppendPart(kept, tokens, prepared);
  return sample;
}

// Cuts tokens from the middle of the last sample's context, so that the whole sample has
// `positions` tokens. Returns false, and cuts nothing, if the sample already fits or if fewer than
// 4 tokens of context would remain.
bool CutMiddle(int64_t positions, Prepared& prepared) {
  Sample& sample = prepared.samples.back();
  const int64_t excess = sample.length() - positions;
  const int64_t left = sample.context() - excess;
  if (excess <= 0 || left < 4) return false;
  const int64_t from = sample.parts.front().begin + left / 2;
  const int64_t bytes = prepared.offsets[from + excess] - prepared.offsets[from];
  prepared.text.erase(prepared.offsets[from], bytes);
  prepared.tokens.erase(prepared.tokens.begin() + from, prepared.tokens.begin() + from + excess);
  prepared.offsets.erase(prepared.offsets.begin() + from, prepared.offsets.begin() + from + excess);
  for (size_t i = from; i < prepared.offsets.size(); ++i) prepared.offsets[i] -= bytes;
  for (SamplePart& part : sample.parts) {
    if (part.begin > from) part.begin -= excess;
    if (part.end > from) part.end -= excess;
    part.depth.reset();
  }
  sample.questions_from = left;
  return true;
}

}  // namespace

void PrepareSampleFile(const PrepareJob& job, const Tokenizer& tokenizer, int64_t positions,
                       ChatRenderer& chats, Prepared& prepared) {
  RecordWarnings warnings;
  bool rendered = false;
  for (const SampleRecord& record : ParseSampleFile(job.text, job.experiment.text.source)) {
    const int64_t number = std::ssize(prepared.samples) + 1;
    const auto warn = [&](bool applies, const std::string& text) {
      if (applies) warnings.Add(text, number);
    };
    if (UsesTemplate(record, chats)) {
      rendered = true;
      if (std::ssize(prepared.tokens) > kMaxEnd)
        Refuse("the samples have more than {} tokens, the limit, so run fewer at a time", kMaxEnd);
      const RenderedChat chat = chats.Render(record);
      prepared.samples.push_back(
          TokenizeChat(number, record.long_bench ? AroundQuestion(record, chat) : chat.parts,
                       tokenizer, prepared));
      for (const std::string& note : chat.notes)
        warnings.Add(fmt::format("the model's chat template {} in sample {{}}", note), number);
    } else {
      prepared.samples.push_back(TokenizeSample(number, record.parts, tokenizer, prepared));
      warn(!record.chat.empty(), "the model has no chat template, so sample {} is plain text");
    }
    warn(std::ranges::any_of(record.parts, &TextPart::respaced),
         "kvlab put exactly one space between the prompt and the answer in sample {}; give a "
         "sample \"verbatim\": true to score it as it is written");
    warn(record.has_alternatives, "only the first of the accepted answers is scored in sample {}");
    warn(record.long_bench && CutMiddle(positions, prepared),
         fmt::format("to fit the model's {} positions, the middle of the context is cut out of "
                     "sample {{}}",
                     positions));
  }
  // A chat template writes its own BOS token, if it wants one. Unset `bos`, or else each sample's
  // first token would later be replaced by it.
  if (rendered) prepared.bos.reset();
  warnings.AppendTo(prepared.warnings);
}

CalibrationRecords TokenizeCalibrationRecords(const PrepareJob& job, const Tokenizer& tokenizer,
                                              ChatRenderer& chats,
                                              std::vector<std::string>& warnings) {
  if (!job.experiment.calibration) return {};
  const Calibration& calibration = *job.experiment.calibration;
  if (!HoldsSamples(job.calibration_text)) {
    if (calibration.text != job.experiment.text) WarnOfRecords(calibration.text, warnings);
    return {};
  }
  CalibrationRecords text;
  RecordWarnings notes;
  int64_t number = 0;
  ForEachSample(job.calibration_text, calibration.text.source, [&](const SampleRecord& record) {
    ++number;
    const bool rendered = UsesTemplate(record, chats);
    const RenderedChat chat = rendered ? chats.Render(record) : RenderedChat{record.parts};
    const Tokens tokens = tokenizer.Encode(JoinedText(chat.parts));
    if (!rendered && tokenizer.bos() && !tokens.ids.empty() && tokens.ids[0] != tokenizer.bos()) {
      text.ids.push_back(*tokenizer.bos());
      text.own_ids.push_back(-1);
    }
    for (size_t i = 0; i < tokens.ids.size(); ++i) {
      text.ids.push_back(tokens.ids[i]);
      text.own_ids.push_back(tokens.offsets[i] < chat.preamble ? -1 : tokens.ids[i]);
    }
    for (const std::string& note : chat.notes)
      notes.Add(fmt::format("the model's chat template {} in the calibration's record {{}}", note),
                number);
    return std::ssize(text.ids) < calibration.tokens;
  });
  notes.AppendTo(warnings);
  return text;
}

}  // namespace kvlab
