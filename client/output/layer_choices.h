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

// Returns what the arm does in each layer, with the bits expected on `span`. The arm's layer rules
// must have been through ResolveLayers().
LayerChoices DescribeLayers(const Arm& arm, const Experiment& experiment, const CacheShapes& caches,
                            const SpanSize& span);

}  // namespace kvlab
