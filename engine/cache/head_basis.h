#pragma once

#include <optional>
#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/backend/arena.h"
#include "engine/backend/backend.h"

namespace kvlab {

// Whether both codecs have the same settings for their basis. Their fitted matrices may differ.
bool SameKindOfBasis(const Codec& a, const Codec& b, int dim);

// Returns the rotation of HeadBasis::Enter() as a [dim, dim] matrix, or nothing if there is none.
std::vector<float> BasisMatrix(const Codec& codec, const std::vector<float>& bases, int head,
                               int64_t dim);

// Which ends of a step cross into or out of the basis in which vectors are quantized.
struct Crossings {
  bool enter = false;  // If not set, the input is in the basis already.
  bool leave = false;  // If not set, the output stays in the basis.
};

// Rotates up to `rows` vectors at a time into the basis in which they are quantized, and back.
class HeadBasis {
 public:
  HeadBasis(Arena& arena, const Codec& codec, int64_t rows, int dim);

  // Prepares the rotation for one KV head. `bases` holds every head's fitted basis, if any.
  void BeginHead(Backend& backend, const std::vector<float>& bases, int head) const;

  // Runs `call`, adding the rotations that `crossings` asks for. `room` is contiguous fp32 scratch
  // with a row for each vector. The call's input or output may be `room`, one head after another.
  void Run(Backend& backend, RowsCall call, Crossings crossings, const Matrix& room) const;
  // Rotates the contiguous fp32 matrix `x` in place.
  void Enter(Backend& backend, const Matrix& x) const {
    Run(backend, {AsHeads(x), AsHeads(x)}, {.enter = true}, x);
  }

 private:
  // Returns `x` times the transpose of `matrix`, stored in `product_`.
  Matrix Multiply(Backend& backend, const Matrix& matrix, const Matrix& x) const;

  int dim_;
  int hadamard_width_;  // It is 0 unless the basis includes a Hadamard transform.
  std::optional<int64_t> sign_seed_;
  float* signs_;  // [dim], or null if there is no seed.
  bool in_pairs_;
  // [dim, dim]: either the current head's fitted basis (`output` or `oscar`), or a matrix that
  // reorders the channels. It is applied before the signs, and is empty if neither is needed.
  Matrix matrix_;
  Matrix inverse_;
  Matrix product_;  // [rows, dim]
};

}  // namespace kvlab
