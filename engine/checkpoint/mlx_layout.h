#pragma once

#include <string>

#include "engine/architectures/config.h"
#include "engine/checkpoint/safetensors.h"

namespace kvlab {

// MLX saves some tensors in other forms than transformers does. This lists them as transformers
// would, and tells `config` of norms that hold their 1 already. It changes nothing in any other
// checkpoint. `prefix` comes before "layers." in the tensors' names.
void UndoMlxLayout(const std::string& prefix, RawTensors& tensors, ModelConfig& config);

}  // namespace kvlab
