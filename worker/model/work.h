#pragma once

#include <cstdint>

#include "worker/checkpoint/config.h"

namespace kvlab {

// The floating-point operations that one arm needs in its linear layers, attention and output head,
// given the shared prefix and the last layer's shortcut. A multiply-add counts two.
double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored);

}  // namespace kvlab
