#include "engine/tokenizer/normalizer.h"

namespace kvlab {
namespace {

NormalizedText Apply(const Rewrite& step, std::string_view text) {
  if (step.nfc) return NormalizeNfc(text);
  NormalizedText result;
  const auto append = [&](std::string_view part, int64_t origin) {
    result.text += part;
    result.origins.insert(result.origins.end(), part.size(), origin);
  };
  if (!text.empty()) append(step.prefix, 0);
  for (int64_t at = 0; at < std::ssize(text);) {
    const bool replaced = !step.from.empty() && text.substr(at).starts_with(step.from);
    append(replaced ? step.to : text.substr(at, 1), at);
    at += replaced ? std::ssize(step.from) : 1;
  }
  return result;
}

}  // namespace

NormalizedText Rewritten(std::string_view text, const std::vector<Rewrite>& steps) {
  NormalizedText result = Apply(steps.empty() ? Rewrite{} : steps.front(), text);
  for (size_t i = 1; i < steps.size(); ++i) {
    NormalizedText next = Apply(steps[i], result.text);
    for (int64_t& origin : next.origins) origin = result.origins[origin];
    result = std::move(next);
  }
  return result;
}

}  // namespace kvlab
