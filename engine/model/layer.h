#pragma once

#include <memory>

#include "engine/blocks/attention.h"

namespace kvlab {

// The blocks of one LayerSpec. With no arena it only counts. `config` must outlive it.
struct Layer {
  Layer(const ModelConfig& config, int index, Type type = Type::kF32, const Arena& arena = {});

  WeightList weights;
  std::unique_ptr<Block> mixer;
  std::vector<std::unique_ptr<Block>> rest;  // In order, from the feed-forward part on.
  AttentionLayer* attention = nullptr;       // The mixer, if it is one.
};

// The first layer before `end` from which on only the wanted tokens need an output: no later one
// has a cache or a state of its own.
int FirstLayerOfWanted(const ModelConfig& config, int end);

}  // namespace kvlab
