#pragma once

#include "engine/blocks/attention.h"

namespace kvlab {

// The blocks of one layer. A Layer made without `arena`, the memory for its weights, cannot run,
// but can still report its memory needs and operation counts. `config` must outlive the Layer.
struct Layer {
  Layer(const ModelConfig& config, int index, Type type = Type::kF32, const Arena& arena = {});

  WeightList weights;
  // The first block is attention or a DeltaNet. The others process each token independently.
  std::vector<std::unique_ptr<Block>> blocks;
  AttentionLayer* attention = nullptr;  // Points to blocks[0], or is null for a DeltaNet layer.
};

// Returns the last layer before `end` that has its own cache or recurrent state. From that layer up
// to `end`, one token's output affects no other token, so outputs need to be computed only for the
// tokens that the caller wants.
int FirstLayerOfWanted(const ModelConfig& config, int end);

}  // namespace kvlab
