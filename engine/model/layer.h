#pragma once

#include <memory>

#include "engine/blocks/attention.h"

namespace kvlab {

// The blocks of one LayerSpec. With no arena it only counts. `config` must outlive it.
struct Layer {
  Layer(const ModelConfig& config, int index, Type type = Type::kF32, const Arena& arena = {});

  WeightList weights;
  std::unique_ptr<Block> mixer;
  std::unique_ptr<Block> feed_forward;
  AttentionLayer* attention = nullptr;  // The mixer, if it has a cache.
};

}  // namespace kvlab
