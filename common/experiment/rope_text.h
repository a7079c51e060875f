#pragma once

#include <fmt/core.h>

#include <string>

#include "common/experiment/experiment.h"

namespace kvlab {

// Returns the scaling as --rope spells it: "model", "yarn:4", or "yarn:4:32768" with the number of
// positions that the model was trained on.
inline std::string RopeText(const RopeScaling& rope) {
  if (rope.kind == RopeKind::kModels) return "model";
  return fmt::format("{}:{}{}", rope.kind == RopeKind::kYarn ? "yarn" : "linear", rope.factor,
                     rope.trained_positions > 0 ? fmt::format(":{}", rope.trained_positions) : "");
}

}  // namespace kvlab
