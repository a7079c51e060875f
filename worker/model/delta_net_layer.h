#pragma once

#include "worker/model/layer_weights.h"
#include "worker/model/workspace.h"

namespace kvlab {

// What one tile hands to the next.
struct DeltaNetState {
  DeltaNetState(Arena& arena, const PassShape& shape);

  Matrix history;    // [taps - 1, channels]: the last inputs of the convolution.
  Matrix recurrent;  // [value_heads * key_dim, value_dim], fp32.
};

struct DeltaNetScratch {
  DeltaNetScratch(Arena& arena, const PassShape& shape);

  Matrix conv_input;  // [taps - 1 + tile, channels]
  Matrix mixed;       // [tile, channels]
  Matrix gates;       // [tile, value_heads * (value_dim + 2)]
  Matrix out;         // [tile, value_heads * value_dim]
};

// A Gated DeltaNet layer's turn in a pass.
class DeltaNetLayer {
 public:
  DeltaNetLayer(Workspace& workspace, const LayerWeights& weights);

  // Adds the layer's output to `residual`. Tiles come in order, from position 0.
  void Mix(const Matrix& residual);

 private:
  // The convolution's input for a tile, after the rows that it needs of the tiles before.
  Matrix ProjectInput(const Matrix& normed);

  Workspace& workspace_;
  const LayerWeights& weights_;
  DeltaNetState state_;
  DeltaNetScratch scratch_;
};

}  // namespace kvlab
