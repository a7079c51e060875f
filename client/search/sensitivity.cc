#include "client/search/sensitivity.h"

#include <algorithm>
#include <cmath>

namespace kvlab {
namespace {

// The prior counts as this fraction of one measurement. It is small because layers differ from each
// other by far more than a measurement's noise, which is about a third of its value.
constexpr double kPriorWeight = 0.15;

bool Touches(const Assignment::value_type& layer) { return layer != Assignment::value_type{}; }

}  // namespace

Sensitivity::Sensitivity(const Catalog& catalog, size_t condition)
    : catalog_(catalog),
      condition_(condition),
      by_layer_(catalog.layers()),
      of_layer_(catalog.layers(), 1) {}

void Sensitivity::Observe(const Assignment& assignment, double kl) {
  if (!(kl > 0) || std::isinf(kl) || KlOf(assignment) == 0) return;
  const auto first = std::ranges::find_if(assignment, Touches);
  if (std::ranges::count_if(assignment, Touches) == 1) {
    by_layer_[first - assignment.begin()].push_back({assignment, kl});
  } else {
    by_part_[std::ranges::max_element(*first) - first->begin()].push_back({assignment, kl});
  }
}

double Sensitivity::KlOf(const Assignment& assignment) const {
  double kl = 0;
  for (int layer = 0; layer < catalog_.layers(); ++layer) {
    for (const Part part : kParts) kl += KlOf(layer, part, assignment[layer][part]);
  }
  return kl;
}

double Sensitivity::MeanLogRatio(const std::vector<Pass>& passes, double prior) const {
  double sum = kPriorWeight * prior;
  for (const Pass& pass : passes) sum += std::log(pass.kl / KlOf(pass.assignment));
  return sum / (static_cast<double>(passes.size()) + kPriorWeight);
}

void Sensitivity::Fit() {
  std::vector<Pass> all;
  for (const std::vector<Pass>& passes : by_layer_)
    all.insert(all.end(), passes.begin(), passes.end());
  of_part_.fill(1);
  for (int round = 0; round < 3; ++round) {
    std::ranges::fill(of_layer_, 1);
    const double usual = MeanLogRatio(all, 0);
    for (size_t layer = 0; layer < by_layer_.size(); ++layer)
      of_layer_[layer] = std::exp(MeanLogRatio(by_layer_[layer], usual));
    for (const Part part : kParts) of_part_[part] *= std::exp(MeanLogRatio(by_part_[part], 0));
  }
}

std::vector<Assignment> SplitByLayerAndPart(const Assignment& whole) {
  const size_t layers = whole.size();
  std::vector<Assignment> pieces(layers + kParts.size(), Assignment(layers));
  for (size_t layer = 0; layer < layers; ++layer) {
    pieces[layer][layer] = whole[layer];
    for (const Part part : kParts) pieces[layers + part][layer][part] = whole[layer][part];
  }
  std::erase(pieces, Assignment(layers));
  return pieces;
}

}  // namespace kvlab
