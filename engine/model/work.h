#pragma once

#include <cstdint>

#include "engine/blocks/block.h"

// The floating-point operations of jobs, counted from a model's shape.
namespace kvlab {

// The work of layers [begin, end) on `length` tokens, if only the last `wanted` tokens need an
// output from the last layer.
Work LayersWork(const ModelConfig& config, int begin, int end, int64_t length, int64_t wanted);

Work LogitsWork(const ModelConfig& config, int64_t scored);

// The reference pass. Its logits are not included, because each arm computes them.
Work ReferenceWork(const ModelConfig& config, int64_t context, int64_t scored);

// An arm's pass from the shared prefix on, its keys before RoPE, its ranking of tokens, and both
// passes' logits. The arm's layer rules must be resolved.
Work ArmWork(const ModelConfig& config, int64_t context, int64_t scored, const Arm& arm);

// An arm that only evicts, and shares another's pass over the context.
Work BranchWork(const ModelConfig& config, int64_t context, int64_t scored);

// What a probe adds to a reference's pass.
Work ProbeWork(const ModelConfig& config, int64_t context, int64_t scored, const Probe& probe);

// The least that any arm needs: its pass from the shared prefix on, and its own logits.
double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored);

}  // namespace kvlab
