#pragma once

#include <string>
#include <vector>

#include "common/experiment/arm_bits.h"
#include "common/results/table.h"

namespace kvlab {

// What an arm does in each layer.
struct LayerChoices {
  TextTable table;                  // A row for each layer, with labels such as K1.
  std::vector<std::string> legend;  // A line for each label.
};

// The arm's rules must be resolved. Bits are those that are expected on `span`.
LayerChoices DescribeLayers(const Arm& arm, const Experiment& experiment, const CacheShapes& caches,
                            const SpanSize& span);

}  // namespace kvlab
