#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/bits.h"
#include "common/layers.h"

namespace kvlab {

// ExpectedBits() of one side of an arm, averaged over the layers that have a cache. Empty if a
// script codes any of them. The arm's rules and `match_bits` must be resolved.
inline std::optional<double> ExpectedArmBits(const Arm& arm, Side side, int head_dim,
                                             const SpanSize& span,
                                             const std::vector<int>& cache_layers) {
  double mean = 0;
  for (const Quantizer* quantizer : QuantizersOf(arm, side)) {
    double share = quantizer == &arm.side(side) ? 1 : 0;
    if (!cache_layers.empty()) {
      const auto layers = std::ranges::count_if(
          cache_layers, [&](int layer) { return &QuantizerAt(arm, side, layer) == quantizer; });
      share = static_cast<double>(layers) / static_cast<double>(cache_layers.size());
    }
    if (share == 0) continue;
    if (quantizer->codec.scripted() || quantizer->keep.high.scripted()) return std::nullopt;
    mean += share * ExpectedBits(*quantizer, head_dim, span);
  }
  return mean;
}

}  // namespace kvlab
