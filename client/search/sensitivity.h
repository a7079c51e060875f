#pragma once

#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// How much KL a squared error brings, in one condition: a factor for each layer times one for each
// part. Until passes have been seen, all are 1.
class Sensitivity {
 public:
  Sensitivity(const Catalog& catalog, size_t condition);

  // `kl` is that of a pass under the assignment, which touches one layer, or one part of all.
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

  // The mean log of measured over predicted KL, with `prior` standing for part of one more pass.
  double LogMiss(const std::vector<Pass>& passes, double prior) const;

  const Catalog& catalog_;
  size_t condition_;
  std::vector<std::vector<Pass>> by_layer_;
  std::array<std::vector<Pass>, kParts.size()> by_part_;
  std::vector<double> of_layer_;
  std::array<double, kParts.size()> of_part_{1, 1};
};

// What `whole` is taken apart into for Observe(): each layer alone, and then each part alone.
std::vector<Assignment> Pieces(const Assignment& whole);

}  // namespace kvlab
