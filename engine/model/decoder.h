#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "engine/blocks/attention.h"
#include "engine/pass/workspace.h"

// A pass sends the whole span through one layer after the other, in the workspace's residual
// stream. Nothing here names a device.
namespace kvlab {

struct LayerRun {
  int begin = 0;
  int end = 0;
  // The tokens whose output of layer `end - 1` is needed.
  TokenRange wanted;
  // Called once an attention layer's cache is full, for each stretch, to change it or to look at
  // it. Optional.
  std::function<void(AttentionLayer&)> on_cache;
  // Called after each tile with the layers done so far, such as 3.25. It may throw.
  std::function<void(double)> on_progress;
};

// Refuses a model that lacks a tensor or has one of the wrong shape, without reading any. Returns
// PassShape::stored_weight_bytes.
int64_t CheckTensors(WeightSource& model);

// Starts the residual stream. Refuses an id outside the vocabulary.
void Embed(Workspace& workspace, std::span<const int32_t> tokens);

// Fails, naming the layer, if a NaN or an infinity appears.
void RunLayers(Workspace& workspace, const LayerRun& run);

// Writes the final hidden states of the scored queries, [scored, hidden].
void FinishPass(Workspace& workspace, const Matrix& hidden);

}  // namespace kvlab
