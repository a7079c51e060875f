#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/base/descriptor.h"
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

// Quantizes matrices to NF4, and keeps the results. Unless they are to be `resident` in memory,
// they go to an unlinked file in CacheFolder(). Fails with kNotHere if it cannot write there.
class Nf4Cache {
 public:
  explicit Nf4Cache(bool resident) : resident_(resident) {}

  // `original` is part `index` of the named tensor, in a mapped file. The result is valid as long
  // as this object.
  StoredMatrix Quantized(const std::string& name, int index, const StoredMatrix& original);

  // Lets the results in the file leave this process's memory. They can still be read.
  void ReleasePages() const;

 private:
  StoredMatrix AppendToFile(const StoredMatrix& matrix);

  bool resident_;
  std::map<std::pair<std::string, int>, StoredMatrix> results_;
  std::deque<Nf4Matrix> in_memory_;
  Descriptor file_;
  int64_t file_size_ = 0;  // Rounded up to whole pages.
  std::vector<std::pair<std::shared_ptr<char>, size_t>> mappings_;
  std::string_view unused_;  // The part of the last mapping that lies past the end of the file.
};

}  // namespace kvlab
