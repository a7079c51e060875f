#pragma once

#include <vector>

#include "worker/model/layer_weights.h"
#include "worker/model/workspace.h"

namespace kvlab {

// Refuses a model that lacks a tensor or has one of the wrong shape, without reading any. Returns
// PassShape::stored_weight_bytes.
int64_t CheckTensors(WeightSource& model);

// Starts a matrix on its way to the device. Returns what Backend::Decode() takes.
StoredMatrix StageMatrix(Backend& backend, const StoredMatrix& host, Arena& staging);

// The most that StageMatrix() takes for so many weights.
int64_t StagingBytes(const PassShape& shape, int64_t weights);

void LoadVector(Workspace& workspace, const VectorPart& part);

// A layer's weights on their way to the device, which can still be busy with the layer before.
class StagedLayer {
 public:
  StagedLayer(Workspace& workspace, int layer);

  // Replaces what the workspace's weights arena held.
  LayerWeights Load() const;

 private:
  Workspace* workspace_;
  int layer_;
  std::vector<StoredMatrix> matrices_;
};

// out = x w' + bias, or out += that.
void Project(Backend& backend, const Matrix& x, const Linear& linear, bool accumulate,
             const Matrix& out);

}  // namespace kvlab
