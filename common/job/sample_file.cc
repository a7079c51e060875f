#include "common/job/sample_file.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "common/base/error.h"
#include "common/base/json_fields.h"
#include "common/experiment/sampling_checks.h"

namespace kvlab {
namespace {

bool IsBlank(std::string_view line) {
  return line.find_first_not_of(" \t") == std::string_view::npos;
}

TextPart AnswerOf(const JsonField& field) {
  if (field.Text().empty()) field.Reject("an answer needs some text");
  return {field.Text(), true};
}

std::vector<TextPart> ReadRuler(const JsonField& record) {
  const std::string prompt = record["input"].Text() + record["answer_prefix"].Text("");
  const bool spaced =
      prompt.empty() || std::isspace(static_cast<unsigned char>(prompt.back())) != 0;
  std::string answer;
  for (const JsonField& output : record["outputs"].Items()) {
    answer += (!answer.empty() ? ", " : spaced ? "" : " ") + AnswerOf(output).text;
  }
  if (answer.empty()) record["outputs"].Reject("expected one output or more");
  return {{prompt}, {answer, true}};
}

std::vector<TextPart> ReadParts(const JsonField& list) {
  std::vector<TextPart> parts;
  for (const JsonField& part : list.Items()) {
    parts.push_back(part["scored"].Flag(false) ? AnswerOf(part["text"])
                                               : TextPart{part["text"].Text()});
    // A misspelt "scored" would lose an answer in silence.
    for (const auto& [key, value] : part.Unread()) {
      if (!value.is_text()) value.Reject(R"(a part has "text", and "scored" if it is an answer)");
    }
  }
  while (!parts.empty() && !parts.back().scored) parts.pop_back();
  if (parts.empty()) list.Reject(R"(no part has "scored": true)");
  return parts;
}

std::vector<TextPart> ReadRecord(std::string_view line, const std::string& place) {
  if (line.starts_with('[') || line == "{")
    Refuse("{}: expected one whole object on each line", place);
  const JsonFile file(line, place);
  const JsonField record = file.root();
  const bool prompted = record["prompt"].given();
  const bool parted = record["parts"].given();
  if (prompted && parted) Refuse(R"({} has both "prompt" and "parts"; give one)", place);
  for (const char* key : {"answer_prefix", "context", "question"}) {
    if ((prompted || parted) && record[key].given())
      Refuse(R"({} has "{}", which would not be read; make it a part of the prompt)", place, key);
  }
  if (prompted) return {{record["prompt"].Text()}, AnswerOf(record["answer"])};
  if (parted) return ReadParts(record["parts"]);
  if (record["input"].given()) return ReadRuler(record);
  Refuse(R"({} is no sample; allowed: "prompt" and "answer", "parts", or "input" and "outputs")",
         place);
}

}  // namespace

std::vector<std::vector<TextPart>> ParseSampleFile(std::string_view text,
                                                   const std::string& label) {
  std::vector<std::vector<TextPart>> records;
  std::istringstream lines{std::string(text)};
  std::string line;
  for (int64_t number = 1; std::getline(lines, line); ++number) {
    if (IsBlank(line)) continue;
    if (records.size() == kMaxSamples) {
      Refuse("{} has more than {} samples, the limit", label, kMaxSamples);
    }
    records.push_back(ReadRecord(line, fmt::format("{}, line {}", label, number)));
  }
  if (records.empty()) Refuse("{} has no sample", label);
  return records;
}

std::string WithoutBlankLines(std::string_view text) {
  std::string kept;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    if (!IsBlank(line)) kept += line + '\n';
  }
  return kept;
}

}  // namespace kvlab
