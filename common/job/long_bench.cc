#include "common/job/long_bench.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/job/answer_spacing.h"
#include "common/job/chat_records.h"

namespace kvlab {
namespace {

// A task's prompt is `opening`, the record's context, `asking`, the record's input and `closing`.
struct Wording {
  std::string_view opening;
  std::string_view asking;
  std::string_view closing;
  // As in LongBench, code and lists of solved examples are continued without a chat template.
  bool as_chat = true;
};

constexpr Wording kBriefAnswer{
    "A question follows this text.\n\n",
    "\n\nReply from the text, in as few words as you can.\nQuestion: ", "\nAnswer:"};
constexpr Wording kChineseAnswer{"下文之后有一个问题。\n\n", "\n\n请依据上文直接作答。\n问题：",
                                 "\n答案："};
constexpr Wording kSummary{"You will be asked to sum up this text.\n\n",
                           "\n\nSum up the text in about a page.", "\nSummary:"};
constexpr Wording kLabels{"Label the last item as the others are labelled.\n\n", "\n", "", false};
constexpr Wording kExamples{"Finish the last item as the others are finished.\n\n", "\n\n", "",
                            false};
constexpr Wording kCode{"", "", "", false};

struct LongBenchTask {
  std::string_view name;
  Wording wording;
};

constexpr LongBenchTask kLongBenchTasks[] = {
    {"narrativeqa", kBriefAnswer},
    {"qasper", kBriefAnswer},
    {"multifieldqa_en", kBriefAnswer},
    {"hotpotqa", kBriefAnswer},
    {"2wikimqa", kBriefAnswer},
    {"musique", kBriefAnswer},
    {"multifieldqa_zh", kChineseAnswer},
    {"dureader", kChineseAnswer},
    {"gov_report", kSummary},
    {"multi_news", kSummary},
    {"qmsum",
     {"A request follows this record of a meeting.\n\n",
      "\n\nReply from the record, in a few sentences.\nRequest: ", "\nAnswer:"}},
    {"vcsum", {"以下是一次会议的记录。\n\n", "\n\n请概括这次会议。", "\n概要："}},
    {"trec", kLabels},
    {"lsht", {"请仿照前面的条目，给最后一条标出类别。\n\n", "\n", "", false}},
    {"triviaqa", kExamples},
    {"samsum", kExamples},
    {"passage_count",
     {"Some of these paragraphs occur more than once.\n\n",
      "\n\nHow many different paragraphs are there? Reply with the number alone.", "\nAnswer:"}},
    {"passage_retrieval_en",
     {"One of these paragraphs is summed up after them.\n\n",
      "\n\nSummary: ", "\n\nWhich paragraph is that? Reply in the form \"Paragraph 7\".\nAnswer:"}},
    {"passage_retrieval_zh",
     {"下列段落之后，是其中一段的摘要。\n\n", "\n\n摘要：",
      "\n\n这是哪一段的摘要？请按“段落7”的形式作答。\n答案："}},
    {"lcc", kCode},
    {"repobench-p", kCode}};

Wording WordingOf(const JsonField& dataset) {
  if (!dataset.given()) return kBriefAnswer;
  std::string name = dataset.Text();
  if (name.ends_with("_e")) name.resize(name.size() - 2);  // LongBench-E has the same tasks.
  const LongBenchTask* task = std::ranges::find(kLongBenchTasks, name, &LongBenchTask::name);
  if (task != std::end(kLongBenchTasks)) return task->wording;
  dataset.Reject("LongBench has no such task; " +
                 Alternatives(name, NamesOf(std::to_array(kLongBenchTasks))));
}

SampleRecord WordedSample(const Wording& wording, const std::string& context,
                          const std::string& input, std::string answer) {
  SampleRecord sample{.long_bench = true};
  const std::string opening = std::string(wording.opening) + context;
  std::string question = fmt::format("{}{}{}", wording.asking, input, wording.closing);
  if (wording.as_chat) sample.chat = ChatOfExchange(opening + question, answer);
  if (!wording.opening.empty()) MendSpacing(question, answer);  // Code is left as it is.
  sample.parts = {{opening}, {.text = question, .question = true}, {answer, /*scored=*/true}};
  return sample;
}

SampleRecord ReadMultipleChoice(const JsonField& record) {
  constexpr Wording kChoices{"A question follows this text.\n\n", "\n\nQuestion: ",
                             "\nReply with the letter of the right choice alone.\nAnswer:"};
  std::string question = record["question"].Text();
  for (const char letter : std::string_view("ABCD"))
    question += fmt::format("\n{}. {}", letter, record[fmt::format("choice_{}", letter)].Text());
  const std::string answer = record["answer"].Text();
  if (answer.size() != 1 || answer[0] < 'A' || answer[0] > 'D')
    record["answer"].Reject("expected A, B, C or D");
  return WordedSample(kChoices, record["context"].Text(), question, answer);
}

bool HasMember(const JsonField& record, std::string_view key) {
  return std::ranges::any_of(record.Members(), [&](const auto& member) {
    return member.first == key && member.second.given();
  });
}

}  // namespace

bool IsLongBench(const JsonField& record) {
  // HasMember() does not mark a key as read. So a record in another format is still refused if it
  // has one of these keys and does not use it.
  const auto has = [&](std::string_view key) { return HasMember(record, key); };
  return has("context") &&
         (has("choice_A") || (has("input") && has("answers") && !has("question")));
}

SampleRecord ReadLongBench(const JsonField& record) {
  if (record["choice_A"].given()) return ReadMultipleChoice(record);
  std::vector<std::string> answers;
  for (const JsonField& item : record["answers"].Items()) {
    if (item.HoldsText()) answers.push_back(item.Text());
  }
  if (answers.empty()) record["answers"].Reject("an answer needs some text");
  SampleRecord sample = WordedSample(WordingOf(record["dataset"]), record["context"].Text(),
                                     record["input"].Text(), answers.front());
  sample.has_alternatives = std::ranges::count(answers, answers.front()) < std::ssize(answers);
  return sample;
}

}  // namespace kvlab
