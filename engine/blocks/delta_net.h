#pragma once

#include "engine/blocks/block.h"

namespace kvlab {

// A Gated DeltaNet.
std::unique_ptr<Block> MakeBlock(WeightList& weights, const DeltaNetSpec& spec);

}  // namespace kvlab
