#pragma once

#include <memory>

#include "engine/pass/weight_list.h"

namespace kvlab {

// Floating-point operations, by kind, since a device has a rate for each. A multiply-add counts
// two. Norms, the delta rule, quantizers and softmaxes are not counted.
struct Work {
  double products = 0;
  double attention = 0;

  double total() const { return products + attention; }
  Work& operator+=(const Work& other) {
    products += other.products;
    attention += other.attention;
    return *this;
  }
};

inline Work operator+(Work a, const Work& b) { return a += b; }

// A part of a layer that adds to the residual stream. Its constructor lists its weights.
class Block {
 public:
  virtual ~Block() = default;

  // What it needs of the arenas, beside its listed weights.
  virtual ArenaSizes Sizes(const PassShape& shape) const = 0;
  // Its work on `length` tokens, of which only the last `wanted` need an output.
  virtual Work Count(int64_t length, int64_t wanted) const = 0;
  // Does WeightList::Check() for the tensors that it does not list, and reads as it goes.
  virtual int64_t CheckUnlisted(WeightSource& /*model*/) const { return 0; }

  // Starts on a sequence, once the weights are loaded. Both arguments outlive the calls below.
  virtual void Begin(Workspace& workspace, const Sequence& sequence) {
    workspace_ = &workspace;
    sequence_ = &sequence;
  }
  // Experts need to see up to PassShape::batch() tokens before Add() is called with their tiles.
  virtual void BeginBatch(const TokenRange& /*batch*/) {}
  // Adds its output to `residual`, which holds the rows of `tile`.
  virtual void Add(const TokenRange& tile, const Matrix& residual) = 0;

 protected:
  Workspace* workspace_ = nullptr;
  const Sequence* sequence_ = nullptr;
};

// A Gated DeltaNet. It must be given every tile of a sequence in order, and a branch must follow
// the sequence whose context it shares.
std::unique_ptr<Block> MakeDeltaNet(WeightList& weights, const DeltaNetSpec& spec);
std::unique_ptr<Block> MakeMlp(WeightList& weights, const MlpSpec& spec);
// A mixture of experts. If `dense` has a width, that MLP runs beside them, as in Gemma 4.
std::unique_ptr<Block> MakeExperts(WeightList& weights, const ExpertsSpec& spec,
                                   const MlpSpec& dense);
// Gemma 4 ends a layer by adding the token's embedding for that layer, and by scaling the stream.
std::unique_ptr<Block> MakeLayerInput(WeightList& weights, int layer);
std::unique_ptr<Block> MakeLayerScalar(const WeightList& weights);

}  // namespace kvlab
