#pragma once

#include "engine/checkpoint/tensor_store.h"

namespace kvlab {

// Fills `store.tensors` from `store.files`, under the names that transformers uses. It also sets
// `store.prefix` and `config.tied_head`. Refuses a model that has no language-model head.
void MapTensorNames(TensorStore& store, ModelConfig& config);

// Moves the scales for a quantized KV cache from `store` into the layers of `config`. Bad scales
// are only noted in CacheScales::fault, so that arms that do not use them can still run.
void TakeCacheScales(bool cache_is_fp8, TensorStore& store, ModelConfig& config);

// Returns the quoted names of the tensors that were never used, except known harmless ones such as
// a vision encoder's. Refuses an unused tensor that would change the output, such as a bias.
std::vector<std::string> UnusedTensors(const TensorStore& store, const ModelConfig& config);

}  // namespace kvlab
