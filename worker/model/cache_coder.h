#pragma once

#include "common/quantizer.h"
#include "worker/model/attention_layer.h"

namespace kvlab {

struct CoderScratch {
  CoderScratch(Arena& arena, const PassShape& shape);

  Matrix vectors;       // [several tiles, head_dim], fp32.
  GroupExtent* groups;  // [head_dim] at most.
  double* error_sums;   // [2]
};

// Refuses a quantizer that CodeCache() cannot run.
void CheckImplemented(const Quantizer& quantizer);

// Replaces one side of the layer's cache by its decoded form. Returns the relative error.
double CodeCache(AttentionLayer& layer, Side side, const Quantizer& quantizer);

}  // namespace kvlab
