#pragma once

#include <vector>

#include "engine/checkpoint/weights.h"

namespace kvlab {

// FittedCodec::basis of an attention layer: for each KV head, the directions of its values in the
// order of how much the output projection stretches them.
std::vector<float> FitOutputBasis(WeightSource& model, int layer);

}  // namespace kvlab
