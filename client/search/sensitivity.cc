#include "client/search/sensitivity.h"

#include <cmath>

namespace kvlab {

void Sensitivity::Observe(const std::vector<double>& kl_per_error) {
  double sum = 0;
  double count = 0;
  for (const double ratio : kl_per_error) {
    if (!std::isnormal(ratio) || ratio < 0) continue;
    sum += std::log(ratio);
    ++count;
  }
  for (size_t layer = 0; layer < kl_per_error.size(); ++layer) {
    if (!std::isnormal(kl_per_error[layer]) || kl_per_error[layer] < 0) continue;
    log_sums_[layer] += std::log(kl_per_error[layer]) - sum / count;
    ++counts_[layer];
  }
}

double Sensitivity::FactorOf(int layer) const {
  // This weight shrinks each layer's estimate towards 1. It is small, because a KL measured on one
  // span is off by only about a third, whereas layers differ by far more.
  constexpr double kPriorWeight = 0.1;
  return std::exp(log_sums_[layer] / (counts_[layer] + kPriorWeight));
}

}  // namespace kvlab
