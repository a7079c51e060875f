#pragma once

#include "common/quantizer/quantizer.h"
#include "engine/cache/fitted.h"
#include "engine/quant/row_layout.h"

namespace kvlab {

// How one KV head's vectors are transformed and packed for trellis-coded quantization.
struct HeadCode {
  RowLayout layout;
  // Both are [dim, dim]. The encoder first subtracts the nearest fitted mean (FittedCodec::means)
  // from a vector. `forth` maps the remainder to roughly standard normal numbers. `back` maps those
  // numbers, once quantized, to an unbiased estimate of the remainder.
  std::vector<float> forth;
  std::vector<float> back;
};

// Shares out a layer's bytes among its KV heads and their coordinates. Heads may get different
// sizes, but the mean size of a quantized vector is PackedBytes().
std::vector<HeadCode> PlanHeadCodes(const Codec& codec, const FittedCodec& fitted, int dim);

}  // namespace kvlab
