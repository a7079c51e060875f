#pragma once

#include <cstdint>

#include "engine/blocks/block.h"

// Estimates how many floating-point operations a job takes, from the model's configuration alone.
namespace kvlab {

// Counts the operations of layers [begin, end) on `length` tokens, if only the last `wanted` tokens
// need an output from the last layer.
Work LayersWork(const ModelConfig& config, int begin, int end, int64_t length, int64_t wanted);

Work LogitsWork(const ModelConfig& config, int64_t scored);

// Counts the reference pass without its logits, which each arm's job computes for itself.
Work ReferenceWork(const ModelConfig& config, int64_t context, int64_t scored);

// Counts the operations of an arm's job. The job runs the first layer that has a KV cache and all
// later layers, and computes both the arm's and the reference's logits. Quantizing keys before RoPE
// adds a second projection of keys and values. Ranking tokens by the attention that they receive
// adds the work of computing that attention. The arm must have been through ResolveLayers().
Work ArmWork(const ModelConfig& config, int64_t context, int64_t scored, const Arm& arm);

// Counts the job of an arm that only evicts, and so reuses another arm's pass over the context.
Work BranchWork(const ModelConfig& config, int64_t context, int64_t scored);

Work ProbeWork(const ModelConfig& config, int64_t context, int64_t scored, const Probe& probe);

// Counts the operations of running the first layer that has a KV cache and all later layers on the
// whole span, and of computing an arm's own logits. Unlike ArmWork(), it leaves out the reference's
// logits and any work that depends on the arm's settings.
double ArmFlops(const ModelConfig& config, int64_t context, int64_t scored);

}  // namespace kvlab
