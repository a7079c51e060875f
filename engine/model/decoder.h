#pragma once

#include <cstdint>
#include <functional>

#include "engine/blocks/attention.h"
#include "engine/pass/workspace.h"

// A pass sends the whole span through one layer after the other, in the workspace's residual
// stream. Nothing here names a device.
namespace kvlab {

enum class Wanted { kAll, kAfterContext, kNone };

struct LayerRun {
  int begin = 0;
  int end = 0;
  // The tokens whose output of layer `end - 1` is needed.
  Wanted wanted = Wanted::kAll;
  // Called once an attention layer's cache is full, for each sequence and stretch, to change it or
  // to look at it. Optional.
  std::function<void(AttentionLayer&)> on_cache;
  // Called after each tile with the layers done so far, such as 3.25. It may throw.
  std::function<void(double)> on_progress;
};

// Refuses a model that lacks a tensor or has one of the wrong shape, without reading any. Returns
// PassShape::stored_weight_bytes.
int64_t CheckTensors(WeightSource& model);

// Starts the residual stream of a pass that has begun, but for its branches. Refuses an id outside
// the vocabulary.
void Embed(Workspace& workspace);

// Fails, naming the layer, if a NaN or an infinity appears.
void RunLayers(Workspace& workspace, const LayerRun& run);

// Writes the final hidden states of the scored queries of `count` sequences from the place `first`
// on, one after the other.
void FinishPass(Workspace& workspace, int first, int count, const Matrix& hidden);

}  // namespace kvlab
