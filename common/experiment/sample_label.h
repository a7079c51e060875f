#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/experiment/experiment.h"

namespace kvlab {

// A context length and, for a recall test, the depth at which a copy of the scored tokens is
// planted in the context. Each condition is run on a span for each of the experiment's `ends`, and
// gets a verdict of its own.
struct Condition {
  int64_t context = 0;
  std::optional<double> recall;

  auto operator<=>(const Condition&) const = default;
};

// Identifies one of an experiment's samples in jobs and results. In the code, "sample" covers both
// a span of the text and a prompt with answers. For a prompt, `span_end` holds its number, from 1.
struct SampleLabel {
  int64_t context = 0;
  std::optional<double> recall;
  int64_t span_end = 0;

  Condition condition() const { return {context, recall}; }
  auto operator<=>(const SampleLabel&) const = default;
};

// Returns every pair of a context length and a recall depth, with the depth varying fastest.
inline std::vector<Condition> ConditionsOf(const Spans& spans) {
  std::vector<Condition> conditions;
  for (const int64_t context : spans.contexts) {
    if (spans.recall.empty()) conditions.push_back({context});
    for (const double depth : spans.recall) conditions.push_back({context, depth});
  }
  return conditions;
}

// Returns the label of every sample, in the order of ConditionsOf() and then of the span ends.
inline std::vector<SampleLabel> LabelsOf(const Spans& spans) {
  std::vector<SampleLabel> labels;
  for (const auto& [context, recall] : ConditionsOf(spans)) {
    for (const int64_t end : spans.ends) labels.push_back({context, recall, end});
  }
  return labels;
}

// Returns the numbers 1 to `count`. Samples that have answers are identified by these numbers
// instead of by span ends.
inline std::vector<int64_t> SampleNumbers(int64_t count) {
  std::vector<int64_t> numbers;
  for (int64_t number = 1; number <= count; ++number) numbers.push_back(number);
  return numbers;
}

inline size_t CountConditions(const Spans& spans) {
  return spans.contexts.size() * (spans.recall.empty() ? 1 : spans.recall.size());
}

// Returns the text to print after the word "context", such as "768" or "768, recall 0.5".
inline std::string ContextText(const Condition& condition) {
  if (!condition.recall) return std::to_string(condition.context);
  return fmt::format("{}, recall {}", condition.context, *condition.recall);
}

inline std::string ConditionTitle(const Condition& condition) {
  return condition.context == 0 ? "Samples" : "Context " + ContextText(condition);
}

}  // namespace kvlab
