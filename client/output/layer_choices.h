#pragma once

#include <string>
#include <vector>

#include "common/experiment/arm_bits.h"
#include "common/results/table.h"

namespace kvlab {

struct LayerChoices {
  TextTable table;                  // One row per layer. Labels such as K1 stand for quantizers.
  std::vector<std::string> legend;  // The settings that each label stands for.
};

// Describes the arm's quantizers and eviction in each layer, with their expected bits on `span`.
// The arm must come from an experiment that ResolveLayers() has returned.
LayerChoices DescribeLayers(const Arm& arm, const Experiment& experiment, const CacheShapes& caches,
                            const SpanSize& span);

}  // namespace kvlab
