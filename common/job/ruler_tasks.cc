#include "common/job/ruler_tasks.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "common/base/error.h"
#include "common/job/answer_spacing.h"

namespace kvlab {
namespace {

enum class RulerTask { kUnknown, kNeedles, kVariables, kCommonWords, kFrequentWords, kQa };

struct RulerRow {
  RulerTask task;
  std::string_view name;    // A task's name is this, or starts with this and an underscore.
  std::string_view phrase;  // Words that the task's question always has.
};

constexpr std::array<RulerRow, 5> kRulerRows{{
    {RulerTask::kNeedles, "niah", "the special magic"},
    {RulerTask::kVariables, "vt", "Find all variables"},
    {RulerTask::kCommonWords, "cwe", "most common words"},
    {RulerTask::kFrequentWords, "fwe", "most frequently appeared"},
    {RulerTask::kQa, "qa", "based on the given documents"},
}};

RulerTask TaskOf(std::string_view name, std::string_view prompt) {
  // lm-evaluation-harness adds this prefix to some of RULER's task names.
  constexpr std::string_view kSuite = "ruler_";
  if (name.starts_with(kSuite)) name.remove_prefix(kSuite.size());
  const auto* named =
      std::ranges::find(kRulerRows, name.substr(0, name.find('_')), &RulerRow::name);
  if (named != kRulerRows.end()) return named->task;
  // The task `qa` is tested first, because its free text may contain another task's phrase.
  if (prompt.find(kRulerRows.back().phrase) != std::string_view::npos) return RulerTask::kQa;
  const auto end_of = [&](const RulerRow& row) { return prompt.rfind(row.phrase) + 1; };
  const RulerRow last = std::ranges::max(kRulerRows, {}, end_of);
  return end_of(last) > 0 ? last.task : RulerTask::kUnknown;
}

std::vector<std::string> DistinctOutputs(const std::vector<std::string>& outputs) {
  std::vector<std::string> distinct;
  std::unordered_set<std::string_view> seen;
  for (const std::string& output : outputs) {
    if (seen.insert(output).second) distinct.push_back(output);
  }
  return distinct;
}

// Refuses a task whose answers may be alternatives, or may come in any order. kvlab scores one
// fixed continuation of the prompt, so it could not give credit for another correct one.
void RefuseOpenList(RulerTask task, size_t count, const JsonField& field) {
  if (task == RulerTask::kQa) {
    field.Reject(fmt::format(
        "RULER's qa takes any of these {} alternatives, and one pass can score only one; keep one",
        count));
  }
  if (task == RulerTask::kCommonWords) {
    field.Reject(
        "RULER's cwe takes its words in any order, and one pass can score only one order; leave "
        "this task out");
  }
  if (task == RulerTask::kUnknown) {
    field.Reject(fmt::format(
        R"(these {} answers may be alternatives or a list; keep one, write them as "parts", or )"
        R"(give "task" as RULER's niah, vt or fwe)",
        count));
  }
}

// Whether a needle-in-a-haystack question asks for the values of just one key. A question about
// several keys lists them as "a, b, and c".
bool AsksForOneKey(std::string_view task, std::string_view prompt) {
  if (task.ends_with("multiquery") || task.ends_with("multivalue")) return task.ends_with("value");
  const size_t question = prompt.rfind(kRulerRows.front().phrase);
  return question != std::string_view::npos &&
         prompt.find(", and ", question) == std::string_view::npos;
}

}  // namespace

std::vector<TextPart> ListOutputs(const std::vector<std::string>& outputs, std::string_view prompt,
                                  std::string_view task, const JsonField& field) {
  std::vector<std::string> answers = DistinctOutputs(outputs);
  if (answers.empty()) field.Reject("expected one output or more");
  if (answers.size() == 1) return {{(Touch(prompt, answers[0]) ? " " : "") + answers[0], true}};
  const RulerTask kind = TaskOf(task, prompt);
  RefuseOpenList(kind, answers.size(), field);
  if (kind == RulerTask::kNeedles && AsksForOneKey(task, prompt))
    std::ranges::stable_sort(answers, {}, [&](const std::string& x) { return prompt.find(x); });

  const bool variables = kind == RulerTask::kVariables;
  // The variable-tracking prompt has a worked example with two spaces before the first answer. A
  // model copies that spacing, so the expected text must have it too.
  const bool doubled = variables && prompt.find("they are:  ") != std::string_view::npos;
  std::vector<TextPart> parts;
  if (doubled && Touch(prompt, answers[0])) parts.push_back({" "});
  parts.push_back({(doubled || Touch(prompt, answers[0]) ? " " : "") + answers[0], true});
  for (size_t i = 1; i < answers.size(); ++i) {
    if (!variables) parts.push_back({i + 1 < answers.size() ? "," : i > 1 ? ", and" : " and"});
    parts.push_back({" " + answers[i], true});
  }
  return parts;
}

}  // namespace kvlab
