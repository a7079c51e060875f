#pragma once

#include "engine/blocks/attention.h"

namespace kvlab {

// The blocks of one layer. With no arena it only counts sizes and work. `config` must outlive it.
struct Layer {
  Layer(const ModelConfig& config, int index, Type type = Type::kF32, const Arena& arena = {});

  WeightList weights;
  // The first mixes tokens, by attention or recurrence. The others treat each token by itself.
  std::vector<std::unique_ptr<Block>> blocks;
  AttentionLayer* attention = nullptr;  // The first block, if it attends.
};

// The last layer before `end` that has a cache or a recurrent state of its own. From it on, a token
// needs an output only if the caller wants that token's.
int FirstLayerOfWanted(const ModelConfig& config, int end);

}  // namespace kvlab
