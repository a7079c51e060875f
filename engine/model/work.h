#pragma once

#include <cstdint>

#include "engine/blocks/block.h"

// The arithmetic of jobs, counted from a model's shape.
namespace kvlab {

// Layers [begin, end) over `length` tokens. Of the last layer, only the last `wanted` tokens need
// more than what later tokens depend on.
Work LayersWork(const ModelConfig& config, int begin, int end, int64_t length, int64_t wanted);

// One pass's logits.
Work LogitsWork(const ModelConfig& config, int64_t scored);

// A reference's pass, with no logits: the arms compute those.
Work ReferenceWork(const ModelConfig& config, int64_t context, int64_t scored);

// An arm's pass from the shared prefix on, its keys before RoPE, its ranking of tokens, and both
// passes' logits. The arm's layer rules must be resolved.
Work ArmWork(const ModelConfig& config, int64_t context, int64_t scored, const Arm& arm);

// Of an arm that shares another's pass over the context.
Work BranchWork(const ModelConfig& config, int64_t context, int64_t scored);

// What a probe adds to a reference's pass.
Work ProbeWork(const ModelConfig& config, int64_t context, int64_t scored, const Probe& probe);

// The least that one arm needs, given the shared prefix and the last layer's shortcut: it ranks
// nothing, and has only its own logits.
double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored);

}  // namespace kvlab
