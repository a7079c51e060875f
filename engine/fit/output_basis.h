#pragma once

#include <vector>

#include "engine/checkpoint/weights.h"

namespace kvlab {

// FittedCodec::basis of an attention layer: for each KV head, the right singular vectors of its
// part of the output projection, from the largest singular value down.
std::vector<float> FitOutputBasis(WeightSource& model, int layer);

}  // namespace kvlab
