#pragma once

#include "engine/blocks/block.h"

namespace kvlab {

// A mixture of experts. Beside a `dense` MLP whose width is not 0, each of the two has norms of its
// own, and so has the router.
std::unique_ptr<Block> MakeBlock(WeightList& weights, const ExpertsSpec& spec,
                                 const MlpSpec& dense);

}  // namespace kvlab
