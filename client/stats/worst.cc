#include "client/stats/worst.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "common/base/excerpt.h"

namespace kvlab {
namespace {

ScoredToken TokenAt(const SpanTokens& span, size_t i) {
  const std::string& text = span.text;
  const int64_t begin = span.offsets.at(i);
  const int64_t end = span.End(i);
  const int64_t lead = LeadStart(text, begin);
  // `whole` is the token's end, moved forward to the end of a UTF-8 character. If the token has no
  // bytes, `whole` is the end of the next character.
  int64_t whole = std::min(std::max(end, begin + 1), std::ssize(text));
  while (ContinuesCharacter(text, whole)) ++whole;
  return {.sample = span.sample,
          .position = PositionOf(span, i),
          .id = span.ids.at(i),
          .kl = span.figures.kl[i],
          .p = std::exp(double{span.figures.log_prob[i]}),
          .ref_p = std::exp(double{span.figures.ref_log_prob[i]}),
          .top1 = span.figures.top1[i] != 0,
          .before = text.substr(lead, begin - lead),
          .text = text.substr(begin, end - begin),
          .after = text.substr(end, whole - end)};
}

}  // namespace

void WorstTokens::Add(const SpanTokens& span) {
  const std::vector<float>& kl = span.figures.kl;
  std::vector<size_t> order(kl.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return kl[i]; });
  order.resize(std::min(order.size(), count_));
  for (const size_t i : order) tokens_.push_back(TokenAt(span, i));
  std::ranges::stable_sort(tokens_, std::greater{}, &ScoredToken::kl);
  tokens_.resize(std::min(tokens_.size(), count_));
}

}  // namespace kvlab
