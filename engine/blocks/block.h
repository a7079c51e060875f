#pragma once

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
  // If only the last `wanted` of `length` tokens need its output.
  virtual Work Count(int64_t length, int64_t wanted) const = 0;
  // Whether Add() must see every tile from position 0, in order.
  virtual bool recurrent() const { return false; }
  // Whether BeginBatch() must come before Add().
  virtual bool batched() const { return false; }
  // WeightList::Check() for the tensors that it reads as it goes.
  virtual int64_t CheckUnlisted(WeightSource& /*model*/) const { return 0; }

  // Starts its turn in a pass, once its weights are loaded; a mixer's, for each sequence.
  virtual void Begin(Workspace& workspace) = 0;
  // A recurrent block keeps its state at Mark(). Rewind() returns to it, in place of Begin().
  virtual void Mark() {}
  virtual void Rewind() {}
  // Reads up to PassShape::batch() tokens of the residual stream, whose tiles come next.
  virtual void BeginBatch(const TokenRange& /*batch*/) {}
  // Adds its output to `residual`, the rows of `tile`.
  virtual void Add(const TokenRange& tile, const Matrix& residual) = 0;
};

}  // namespace kvlab
