#pragma once

#include <optional>
#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/backend/arena.h"
#include "engine/backend/backend.h"

namespace kvlab {

bool SameBasis(const Codec& a, const Codec& b, int dim);

// Returns the rotation of HeadBasis::Enter() as a [dim, dim] matrix, or nothing if there is none.
std::vector<float> BasisMatrix(const Codec& codec, const std::vector<float>& bases, int head,
                               int64_t dim);

// Rotates vectors in place into the basis in which they are quantized, and back. Each call takes a
// contiguous fp32 matrix of up to `rows` vectors.
class HeadBasis {
 public:
  HeadBasis(Arena& arena, const Codec& codec, int64_t rows, int dim);

  // Prepares the rotation for one KV head. `bases` holds every head's fitted basis, if any.
  void BeginHead(Backend& backend, const std::vector<float>& bases, int head) const;

  void Enter(Backend& backend, const Matrix& x) const;
  void Leave(Backend& backend, const Matrix& x) const;

 private:
  void Hadamard(Backend& backend, const Matrix& x) const;
  void Multiply(Backend& backend, const Matrix& matrix, const Matrix& x) const;

  int hadamard_width_;  // It is 0 unless the basis is a Hadamard transform.
  std::optional<int64_t> signs_;
  bool in_pairs_;
  // [dim, dim]: either the current head's fitted basis (`output` or `oscar`), or a matrix that
  // reorders the channels, flips their signs at random, or does both.
  Matrix matrix_;
  Matrix inverse_;
  Matrix product_;  // [rows, dim]
};

}  // namespace kvlab
