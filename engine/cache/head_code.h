#pragma once

#include "common/quantizer/quantizer.h"
#include "engine/cache/fitted.h"
#include "engine/quant/row_layout.h"

namespace kvlab {

// How one KV head's vectors are coded on the trellis grid, at one number of bits.
struct HeadCode {
  RowLayout layout;
  // Both are [dim, dim]. Multiplying by `forth` turns a vector, less its mean, into a row of about
  // normal values. Multiplying by `back` turns the decoded row into an unbiased estimate of it.
  std::vector<float> forth;
  std::vector<float> back;
};

// Shares out a layer's bytes among its heads and their coordinates, and returns each head's code.
// The heads' rows add up to PackedBytes() for each head.
std::vector<HeadCode> PlanHeadCodes(const Codec& codec, const FittedCodec& fitted, int dim);

}  // namespace kvlab
