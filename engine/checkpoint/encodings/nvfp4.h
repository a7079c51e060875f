#pragma once

#include "engine/checkpoint/encodings/packed.h"

namespace kvlab {

inline constexpr int kNvfp4Group = 16;

// NVFP4 has a scale for each block, and one for the whole tensor. ModelOpt multiplies the block's
// scale by the tensor's, and compressed-tensors divides the block's scale by the tensor's.
enum class TensorScale { kMultiplies, kDivides };

// Returns the decoder of an NVFP4 weight. The module's tensor `codes` has two E2M1 floats in each
// byte, the first in the low bits. Its tensor "weight_scale" has an E4M3 scale for each block of 16
// weights. `tensor_scale` names the tensor that holds the one scale of the whole weight.
RunDecoder OpenNvfp4(const PackedModule& module, const std::string& codes,
                     const std::string& tensor_scale, TensorScale use);

}  // namespace kvlab
