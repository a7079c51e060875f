#pragma once

#include <vector>

namespace kvlab {

// How much KL a given error in a layer's output causes, relative to other layers. Every factor is 1
// until it has been measured.
class Sensitivity {
 public:
  explicit Sensitivity(int layers) : log_sums_(layers), counts_(layers) {}

  // Takes each layer's KL divided by its squared error, from runs on the same samples that
  // quantized only that layer. It ignores any entry that is not a positive number.
  void Observe(const std::vector<double>& kl_per_error);

  double FactorOf(int layer) const;

 private:
  std::vector<double> log_sums_;
  std::vector<double> counts_;
};

}  // namespace kvlab
