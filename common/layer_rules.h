#pragma once

#include <algorithm>

#include "common/experiment.h"

// What the checks of an experiment and its reader need to know of layer rules.
namespace kvlab {

inline constexpr int kMaxLayer = 9999;
inline constexpr size_t kMaxArms = 1000;

// Whether ResolveLayers() makes one arm of it for each layer.
inline bool IsTemplate(const Arm& arm) { return std::ranges::any_of(arm.layers, &LayerRule::each); }

}  // namespace kvlab
