#pragma once

#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// Predicts an arm's KL in one condition from its surveyed squared errors. Each error is multiplied
// by a fitted factor for its layer and one for its part. The factors start at 1.
class Sensitivity {
 public:
  Sensitivity(const Catalog& catalog, size_t condition);

  // Records the KL of a pass that quantized one layer, or one part of every layer.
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

  // The mean log of measured over predicted KL, shrunk a little towards `prior`.
  double MeanLogRatio(const std::vector<Pass>& passes, double prior) const;

  const Catalog& catalog_;
  size_t condition_;
  std::vector<std::vector<Pass>> by_layer_;
  std::array<std::vector<Pass>, kParts.size()> by_part_;
  std::vector<double> of_layer_;
  std::array<double, kParts.size()> of_part_{1, 1};
};

// The assignments to Observe(): each layer of `whole` alone, and then each part alone.
std::vector<Assignment> SplitByLayerAndPart(const Assignment& whole);

}  // namespace kvlab
