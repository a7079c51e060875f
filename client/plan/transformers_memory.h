#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/architectures/config.h"

// Estimates the bytes that a model takes in transformers, apart from its KV cache. The formulas
// follow transformers 5.17, and tests/oracle/make_running.py measures what they must cover.
namespace kvlab {

// The weights of a text model, once transformers has loaded them.
struct LoadedWeights {
  double bytes = 0;
  double number_bytes = 0;  // The size of an unquantized weight, and so of an activation.
  // An NF4 matrix is dequantized whole before it is multiplied with many tokens. This is the size
  // of the largest matrix once dequantized, or 0 if the weights are not NF4.
  double dequantized_bytes = 0;
  std::string format;              // Such as "NF4".
  std::vector<std::string> notes;  // Caveats for the user, on when this size holds.
};

// Refuses a checkpoint that is quantized in any method but FP8 and MXFP4.
LoadedWeights WeightsInTransformers(const ModelConfig& config, Weights weights);

double RecurrentStateBytes(const ModelConfig& config, double number_bytes);

// Returns the peak size in bytes of the tensors that generate() makes while it reads `tokens`
// tokens, `piece` tokens at a time. It assumes that only the last token's logits are kept.
double ActivationBytes(const ModelConfig& config, double number_bytes, int64_t piece,
                       int64_t tokens);

}  // namespace kvlab
