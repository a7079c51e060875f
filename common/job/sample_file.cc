#include "common/job/sample_file.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/json_fields.h"
#include "common/experiment/sampling_checks.h"
#include "common/job/answer_spacing.h"
#include "common/job/chat_records.h"
#include "common/job/json_records.h"
#include "common/job/long_bench.h"
#include "common/job/ruler_tasks.h"

namespace kvlab {
namespace {

// These JSON keys only describe a sample, so they are ignored.
constexpr std::string_view kMetadataKeys[] = {
    "task",   "subtask",  "dataset", "benchmark", "source",   "license", "split",
    "subset", "subject",  "topic",   "kind",      "tag",      "tags",    "difficulty",
    "level",  "language", "lang",    "model",     "role",     "comment", "note",
    "notes",  "remark",   "remarks", "meta",      "metadata", "others",  "all_classes"};
// A key is also ignored if its last word is one of these, as in "doc_id" or "sub_domain".
constexpr std::string_view kMetadataEndings[] = {
    "id",       "ids",    "idx",    "index", "uid",      "uuid", "hash",    "name", "type",
    "category", "domain", "length", "depth", "position", "url",  "version", "date", "timestamp"};
// These keys hold a model's output from an earlier run, so they are ignored too.
constexpr std::string_view kPredictionKeys[] = {"pred", "prediction", "predicted_answer"};

bool IsMetadata(std::string_view key) {
  const std::string lower = LowerAscii(key);
  return std::ranges::count(kMetadataKeys, lower) > 0 ||
         std::ranges::count(kPredictionKeys, lower) > 0 ||
         std::ranges::count(kMetadataEndings, lower.substr(lower.find_last_of("_- ") + 1)) > 0;
}

// Looks up a field that may have any of the names in `keys`. The result may be absent. A non-empty
// field is preferred, since a file exported from a table has every key in every row.
JsonField OneOf(const JsonField& record, std::initializer_list<const char*> keys) {
  JsonField found = record[*keys.begin()];
  for (const char* key : keys) {
    const JsonField other = record[key];
    if (!other.given() || other.path() == found.path()) continue;
    if (found.HoldsText() && other.HoldsText())
      other.Reject(fmt::format("give this field or {}, but not both", Quoted(found.path())));
    if (!found.HoldsText()) found = other;
  }
  return found;
}

std::string AnswerText(const JsonField& field) {
  std::string text = field.Text();
  if (text.empty()) field.Reject("an answer needs some text");
  return text;
}

class SampleReader {
 public:
  explicit SampleReader(const JsonRecord& record)
      : written_(record.json, record.place),
        spelt_(WithNumbersAsText(record.json), record.place),
        record_(spelt_.root()),
        verbatim_(record_["verbatim"].Flag(false)) {
    if (IsChat(written_.root())) {
      sample_ = ReadChat(record, written_.root());
      RefuseUnreadText(written_.root());
    } else {
      if (IsLongBench(record_)) {
        sample_ = ReadLongBench(record_);
      } else {
        ReadPlain(record.place);
        sample_.parts = std::move(parts_);
      }
      RefuseUnreadText(record_);
    }
    sample_.place = record.place;
  }

  SampleRecord Take() { return std::move(sample_); }

 private:
  void ReadPlain(const std::string& place) {
    const JsonField start = OneOf(record_, {"parts", "prompt", "input"});
    if (start.given() && start.path() == "parts") {
      ReadParts(start);
    } else if (start.given()) {
      AddPrompt(start.Text());
      ReadPrefix("");
      const bool ruler = start.path() == "input";
      ReadAnswers(ruler ? "outputs" : "answer", /*spaced=*/!ruler);
    } else if (record_["context"].given()) {
      AddPrompt(record_["context"].Text());
      AddPrompt(record_["question"].Text(), /*question=*/true);
      ReadPrefix("\n");  // This matches kvpress, the library that this format comes from.
      ReadAnswers("answer", /*spaced=*/false);
    } else {
      Refuse(R"({} is no sample; allowed: "prompt" and "answer", "parts", "input" and "outputs", )"
             R"("context", "question" and "answer", a list of "messages" or "conversations", )"
             "or a record of LongBench",
             place);
    }
  }

  void AddPrompt(const std::string& text, bool question = false) {
    if (parts_.empty() || parts_.back().scored || question)
      parts_.push_back({.question = question});
    parts_.back().text += text;
  }

  // Appends an answer, and fixes a missing or doubled space before it. If `spaced` is true, the
  // file's format expects its author to supply that space, so a fix is recorded for a warning.
  void AddAnswer(std::string text, bool spaced) {
    if (!parts_.empty() && parts_.back().text.empty()) parts_.pop_back();
    const bool prompted = !parts_.empty() && !parts_.back().scored;
    const bool mended = prompted && !verbatim_ && MendSpacing(parts_.back().text, text);
    parts_.push_back({.text = std::move(text), .scored = true, .respaced = mended && spaced});
  }

  void ReadParts(const JsonField& list) {
    bool answered = false;
    bool asked = false;
    for (const JsonField& part : list.Items()) {
      const bool question = part["question"].Flag(false);
      if (question && answered && !asked)
        part["question"].Reject("the context must end before the first answer");
      asked = asked || question;
      if (part["scored"].Flag(false)) {
        AddAnswer(AnswerText(part["text"]), /*spaced=*/true);
        answered = true;
      } else {
        AddPrompt(part["text"].Text(), question);
      }
      // Unknown keys are refused, since a misspelt "scored" would silently lose an answer.
      for (const auto& [key, value] : part.Unread()) {
        if (!IsMetadata(key)) value.Reject(R"(a part has "text", and "scored" or "question")");
      }
    }
    if (!answered) list.Reject(R"(no part has "scored": true)");
    while (!parts_.back().scored) parts_.pop_back();
  }

  // Appends the record's "gen_prefix" or "answer_prefix", if any, which is the start of the model's
  // reply. If that text would run into the prompt and the record is not "verbatim", a space is put
  // before a "gen_prefix" (as lm-evaluation-harness does), and `gap` before an "answer_prefix".
  void ReadPrefix(const std::string& gap) {
    const JsonField prefix = OneOf(record_, {"answer_prefix", "gen_prefix"});
    const std::string text = prefix.Text("");
    if (!verbatim_ && Touch(parts_.back().text, text))
      AddPrompt(prefix.path() == "gen_prefix" ? " " : gap);
    AddPrompt(text);
  }

  void ReadAnswers(const char* usual_key, bool spaced) {
    const JsonField field = OneOf(record_, {usual_key, "answer", "answers", "outputs"});
    if (!field.is_array() && (spaced || verbatim_))
      return AddAnswer(AnswerText(field), written_.root()[field.path()].is_text());
    std::vector<std::string> outputs;
    for (const JsonField& item : field.is_array() ? field.Items() : std::vector{field})
      outputs.push_back(AnswerText(item));
    std::string prompt;
    for (const TextPart& part : parts_) prompt += part.text;
    const JsonField task = record_["task"];
    std::vector<TextPart> listed =
        ListOutputs(outputs, prompt, task.is_text() ? task.Text() : "", field);
    if (listed.size() == 1) return AddAnswer(std::move(listed[0].text), /*spaced=*/false);
    std::ranges::move(listed, std::back_inserter(parts_));
  }

  void RefuseUnreadText(const JsonField& read) const {
    for (const auto& [key, value] : read.Unread()) {
      if (IsMetadata(key) || !written_.root()[key].HoldsText()) continue;
      value.Reject(R"(it would not be read, so write it into the prompt or move it to "metadata")");
    }
  }

  JsonFile written_;
  // The record with its numbers turned into strings, as an answer may be a number.
  JsonFile spelt_;
  JsonField record_;
  bool verbatim_;
  std::vector<TextPart> parts_;
  SampleRecord sample_;
};

}  // namespace

void ForEachSample(std::string_view text, const std::string& label,
                   const std::function<bool(SampleRecord)>& visit) {
  bool wanted = true;
  ForEachJsonRecord(text, label, [&](const JsonRecord& record) {
    wanted = wanted && visit(SampleReader(record).Take());
  });
}

std::vector<SampleRecord> ParseSampleFile(std::string_view text, const std::string& label) {
  std::vector<SampleRecord> records;
  ForEachSample(text, label, [&](SampleRecord record) {
    if (records.size() == kMaxSamples) {
      Refuse("{} has more than {} samples, the limit", label, kMaxSamples);
    }
    if (std::ranges::none_of(record.parts, &TextPart::scored))
      Refuse("{} has nothing to score: no turn of the assistant follows the user's", record.place);
    records.push_back(std::move(record));
    return true;
  });
  if (records.empty()) Refuse("{} has no sample", label);
  return records;
}

bool HoldsSamples(std::string_view text) {
  std::optional<bool> holds;
  try {
    ForEachJsonRecord(text, "", [&](const JsonRecord& record) {
      if (holds) return;
      const JsonFile file(record.json, "");
      const auto any_of = [&](std::initializer_list<const char*> keys) {
        return std::ranges::any_of(keys, [&](const char* key) { return file.root()[key].given(); });
      };
      holds = IsChat(file.root()) || file.root()["parts"].is_array() ||
              (any_of({"prompt", "input", "context"}) && any_of({"answer", "answers", "outputs"}));
    });
  } catch (const Error&) {
    // If the first record was a sample, a fault in a later one is left for the parser to report.
    return holds.value_or(false);
  }
  return holds.value_or(false);
}

std::string OneSamplePerLine(std::string_view text) {
  std::string lines;
  ForEachJsonRecord(text, "", [&](const JsonRecord& record) { lines += record.json + '\n'; });
  return lines;
}

}  // namespace kvlab
