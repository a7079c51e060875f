#pragma once

#include "engine/blocks/block.h"

namespace kvlab {

// down(activation(gate x) * up x)
struct GatedMlp {
  // Computes the input of `down` in `room`, which is at least [rows, 2 * width], and returns it.
  Matrix Widen(Workspace& workspace, const Matrix& x, const Matrix& room) const;
  double Flops(int64_t tokens) const { return gate_up.Flops(tokens) + down.Flops(tokens); }

  Linear gate_up;
  Linear down;
};

GatedMlp ListMlp(WeightList& weights, const std::string& module, const MlpSpec& spec);

// The norm before a layer's MLP.
const float* ListMlpNorm(WeightList& weights);

}  // namespace kvlab
