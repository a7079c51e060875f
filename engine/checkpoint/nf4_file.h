#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "common/base/descriptor.h"
#include "engine/quant/stored_matrix.h"

namespace kvlab {

// NF4 matrices in a file that has no name, so that they need not stay in memory and nothing is left
// when the process ends. A folder that is full or cannot be written is kNotHere.
class Nf4File {
 public:
  explicit Nf4File(std::filesystem::path folder);
  ~Nf4File();

  // Returns a mapped copy, which lives as long as this object.
  StoredMatrix Add(const StoredMatrix& matrix);

  // Lets the copies leave this process's memory. They can still be read.
  void ReleasePages() const;

 private:
  void Write(int64_t offset, std::string_view bytes) const;
  [[noreturn]] void FailWith(int cause) const;

  std::filesystem::path folder_;
  Descriptor descriptor_;
  int64_t size_ = 0;  // In whole pages.
  std::vector<std::string_view> mappings_;
  std::string_view unused_;  // The last one's part past the end of the file.
};

}  // namespace kvlab
