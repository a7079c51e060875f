#pragma once

#include <memory>

#include "engine/quant/stored_matrix.h"

namespace kvlab {

// Gives a matrix whose `data` can be read. If the original has a `decoder`, this object dequantizes
// it on all of the host's threads, and owns the result. Otherwise it only refers to the original.
class DecodedCopy {
 public:
  // `encoding` is that of the copy, and must be kF32 or kBf16.
  explicit DecodedCopy(const StoredMatrix& original, Encoding encoding = Encoding::kF32);

  const StoredMatrix& matrix() const { return matrix_; }

 private:
  StoredMatrix matrix_;
  std::unique_ptr<float[]> floats_;
  std::unique_ptr<uint16_t[]> halves_;
};

}  // namespace kvlab
