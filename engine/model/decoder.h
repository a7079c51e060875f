#pragma once

#include "engine/blocks/layer_view.h"
#include "engine/cache/layer_cache.h"
#include "engine/pass/workspace.h"

// A pass sends all its tokens through each layer in turn, in the workspace's residual stream.
namespace kvlab {

enum class Wanted { kAll, kAfterContext, kNone };

struct LayerRun {
  int begin = 0;
  int end = 0;
  // The tokens whose output of layer `end - 1` is needed.
  Wanted wanted = Wanted::kAll;
  // These three are optional, and are called in this order for each cache that a layer fills: one
  // for each sequence and stretch. Without `format` the cache stays exact.
  std::function<void(const LayerView&)> on_cache;
  std::function<CacheFormat(const LayerView&)> format;
  std::function<void(const LayerView&)> on_compressed;
  // Called after each tile with the layers done so far, such as 3.25. It may throw.
  std::function<void(double)> on_progress;
};

// Refuses a model that lacks a tensor or has one of the wrong shape, without reading any. Returns
// PassShape::stored_weight_bytes.
int64_t CheckTensors(WeightSource& model);

// Writes the samples' embeddings to the residual stream. Refuses an id outside the vocabulary.
void Embed(Workspace& workspace);

// Fails, naming the layer, if a NaN or an infinity appears.
void RunLayers(Workspace& workspace, const LayerRun& run);

// Writes the final hidden states of the scored queries of `count` sequences, from the one with
// index `first` on, one after the other.
void FinishPass(Workspace& workspace, int first, int count, const Matrix& hidden);

}  // namespace kvlab
