#pragma once

#include "engine/blocks/block.h"

namespace kvlab {

// An MLP that computes down(activation(gate(x)) * up(x)).
struct GatedMlp {
  // Returns activation(gate(x)) * up(x), which is the input of `down`. The result is stored in
  // `room`, which must be at least [x.rows, 2 * the MLP's intermediate size].
  Matrix Widen(Workspace& workspace, const Matrix& x, const Matrix& room) const;
  double Flops(int64_t tokens) const { return gate_up.Flops(tokens) + down.Flops(tokens); }

  Linear gate_up;
  Linear down;
};

GatedMlp ListMlp(WeightList& weights, const std::string& module, const MlpSpec& spec);

const float* ListMlpNorm(WeightList& weights);

}  // namespace kvlab
