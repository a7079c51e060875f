#pragma once

#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// Predicts an arm's KL, on plain text or at one recall depth, from its quantizers' squared errors.
// Each is multiplied by a fitted factor for its layer and one for keys or values, initially 1.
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

  // Returns the mean log of measured over predicted KL, shrunk a little towards `prior`.
  double MeanLogRatio(const std::vector<Pass>& passes, double prior) const;

  const Catalog& catalog_;
  size_t condition_;
  std::vector<std::vector<Pass>> by_layer_;
  std::array<std::vector<Pass>, kParts.size()> by_part_;
  std::vector<double> of_layer_;
  std::array<double, kParts.size()> of_part_{1, 1};
};

// Returns the assignments to measure: each layer of `whole` alone, then its keys, then its values.
std::vector<Assignment> SplitByLayerAndPart(const Assignment& whole);

}  // namespace kvlab
