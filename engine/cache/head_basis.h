#pragma once

#include <optional>
#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/backend/arena.h"
#include "engine/backend/backend.h"

namespace kvlab {

// Whether the two codecs work in one basis, on vectors of `dim` channels.
bool SameBasis(const Codec& a, const Codec& b, int dim);

// A codec's change of basis, on fp32 tiles of up to `rows` vectors with no gaps between them.
class HeadBasis {
 public:
  HeadBasis(Arena& arena, const Codec& codec, int64_t rows, int dim);

  // `bases` is FittedCodec::basis.
  void BeginHead(Backend& backend, const std::vector<float>& bases, int head) const;

  void Enter(Backend& backend, const Matrix& x) const;
  void Leave(Backend& backend, const Matrix& x) const;

 private:
  void Hadamard(Backend& backend, const Matrix& x) const;
  // Does nothing if `matrix` is empty.
  void Multiply(Backend& backend, const Matrix& matrix, const Matrix& x) const;

  int hadamard_width_;  // It is 0 in any other basis.
  std::optional<int64_t> signs_;
  // [dim, dim]: the output basis, or a diagonal matrix of random signs.
  Matrix matrix_;
  Matrix inverse_;
  Matrix product_;  // [rows, dim]
};

}  // namespace kvlab
