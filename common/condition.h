#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/experiment.h"

namespace kvlab {

// What an experiment runs at each end, and gives a verdict for. A span is a condition and an end.
struct Condition {
  int64_t context = 0;
  std::optional<double> recall;

  auto operator<=>(const Condition&) const = default;
};

// Of a job's key, or of any part of a report.
template <typename Keyed>
Condition ConditionOf(const Keyed& keyed) {
  return {keyed.context, keyed.recall};
}

// By context, then depth, each in the experiment's order.
inline std::vector<Condition> ConditionsOf(const Spans& spans) {
  std::vector<Condition> conditions;
  for (const int64_t context : spans.contexts) {
    if (spans.recall.empty()) conditions.push_back({context});
    for (const double depth : spans.recall) conditions.push_back({context, depth});
  }
  return conditions;
}

inline size_t CountConditions(const Spans& spans) {
  return spans.contexts.size() * (spans.recall.empty() ? 1 : spans.recall.size());
}

// What follows the word "context" for people: "768", or "768, recall 0.5".
inline std::string ContextText(const Condition& condition) {
  if (!condition.recall) return std::to_string(condition.context);
  return fmt::format("{}, recall {}", condition.context, *condition.recall);
}

}  // namespace kvlab
