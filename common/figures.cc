#include "common/figures.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlab {
namespace {

template <typename T>
double Mean(const std::vector<T>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double Percentile(std::vector<float> values, double share) {
  std::sort(values.begin(), values.end());
  const double index = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(index);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(double{values[below]}, double{values[above]}, index - std::floor(index));
}

}  // namespace

SpanFigures Summarize(const TokenFigures& tokens) {
  return {.mean_kl = Mean(tokens.kl),
          .p99_kl = Percentile(tokens.kl, 0.99),
          .top1 = Mean(tokens.top1),
          .ppl = std::exp(-Mean(tokens.log_prob)),
          .ref_ppl = std::exp(-Mean(tokens.ref_log_prob))};
}

}  // namespace kvlab
