#pragma once

#include <string>

#include "engine/architectures/config.h"
#include "engine/checkpoint/safetensors.h"

namespace kvlab {

// Moves the scales that a checkpoint holds for a quantized cache out of `tensors`, and into each
// layer of `config`. They take no part in the model itself, so nothing is refused here. `prefix`
// comes before "layers." in the tensors' names.
void TakeCacheScales(const std::string& prefix, RawTensors& tensors, ModelConfig& config);

}  // namespace kvlab
