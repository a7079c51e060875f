#pragma once

#include "engine/checkpoint/tensor_store.h"

// What the names of a checkpoint's tensors mean.
namespace kvlab {

// Lists the tensors of `store.files` under transformers' names, finds their prefix, and settles
// whether the output head is tied. Refuses a model that has no language-model head.
void MapTensorNames(TensorStore& store, ModelConfig& config);

// Moves the scales for a quantized KV cache out of the store and into each layer of `config`.
// Nothing is refused here, because only an arm that uses the scales depends on them.
void TakeCacheScales(bool cache_is_fp8, TensorStore& store, ModelConfig& config);

// Returns the quoted names of the unused tensors, apart from those known to play no part in a pass
// over text. Refuses an unused tensor that is known to play one.
std::vector<std::string> UnusedTensors(const TensorStore& store, const ModelConfig& config);

}  // namespace kvlab
