#pragma once

#include "engine/blocks/block.h"

namespace kvlab {

std::unique_ptr<Block> MakeBlock(WeightList& weights, const MlpSpec& spec);

}  // namespace kvlab
