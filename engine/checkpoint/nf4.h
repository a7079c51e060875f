#pragma once

#include <cstdint>
#include <vector>

#include "engine/quant/stored_matrix.h"

namespace kvlab {

// A matrix in bitsandbytes' NF4 without double quantization, and the memory that holds it.
class Nf4Matrix {
 public:
  // `weights` is F32, F16 or BF16, and not empty. A block with a NaN or an infinity gets that as
  // its absmax, so that none of it decodes to a finite number.
  explicit Nf4Matrix(const StoredMatrix& weights);

  StoredMatrix view() const {
    return {Encoding::kNf4, rows_, cols_, codes_.data(), absmax_.data()};
  }

 private:
  int64_t rows_;
  int64_t cols_;
  std::vector<float> absmax_;   // [blocks]
  std::vector<uint8_t> codes_;  // [blocks, kNf4Block / 2]; a short last block is filled with zeros.
};

}  // namespace kvlab
