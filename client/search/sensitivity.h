#pragma once

#include <vector>

namespace kvlab {

// How much KL a given error in a layer's output causes, relative to other layers. Every factor is 1
// until it has been measured.
class Sensitivity {
 public:
  explicit Sensitivity(int layers) : log_sums_(layers), counts_(layers) {}

  // Adds one measurement for each layer: the KL divided by the squared error, from a run that
  // quantized only that layer. All the runs must use the same samples. An entry that is not a
  // positive, finite number is ignored.
  void Observe(const std::vector<double>& kl_per_error);

  double FactorOf(int layer) const;

 private:
  std::vector<double> log_sums_;
  std::vector<double> counts_;
};

}  // namespace kvlab
