#pragma once

#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// Predicts an arm's KL in one test, as a weighted sum of the squared errors that its quantizers
// cause in each layer. A weight is a fitted factor for the layer times one for keys or values.
class Sensitivity {
 public:
  Sensitivity(const Catalog& catalog, size_t condition);

  // Records the measured KL of a run that quantized only one layer, only keys, or only values.
  void Observe(const Assignment& assignment, double kl);
  void Fit();

  double KlOf(int layer, Part part, int number) const {
    return of_layer_[layer] * of_part_[part] * catalog_.ErrorOf(number, condition_, layer);
  }
  double KlOf(const Assignment& assignment) const;

 private:
  struct Pass {
    Assignment assignment;
    double kl = 0;
  };

  // Returns the mean of log(measured KL / predicted KL), shrunk a little towards `prior`.
  double MeanLogRatio(const std::vector<Pass>& passes, double prior) const;

  const Catalog& catalog_;
  size_t condition_;
  std::vector<std::vector<Pass>> by_layer_;
  std::array<std::vector<Pass>, kParts.size()> by_part_;
  std::vector<double> of_layer_;
  std::array<double, kParts.size()> of_part_{1, 1};
};

// Splits `whole` into assignments that quantize only one layer, only the keys, or only the values.
std::vector<Assignment> SplitByLayerAndPart(const Assignment& whole);

}  // namespace kvlab
