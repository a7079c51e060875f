#pragma once

#include "engine/blocks/block.h"

// What some models do after a layer's feed-forward part.
namespace kvlab {

// Adds the token's embedding for this layer, through a gate.
std::unique_ptr<Block> MakeLayerInput(WeightList& weights, int layer);

// Multiplies the residual stream by the layer's scalar.
std::unique_ptr<Block> MakeLayerScalar(const WeightList& weights);

}  // namespace kvlab
