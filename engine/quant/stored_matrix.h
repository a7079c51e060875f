#pragma once

#include <cstdint>

namespace kvlab {

enum class Encoding { kF32, kF16, kBf16, kNf4 };

inline constexpr int kNf4Block = 64;

// A row-major weight matrix as it is stored. It does not own its memory, and `data` may be
// unaligned. NF4 packs two codes a byte, the first in the high nibble.
struct StoredMatrix {
  Encoding encoding = Encoding::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  const void* data = nullptr;
  const float* absmax = nullptr;  // NF4: one for each kNf4Block weights; the last may have fewer.

  int64_t size() const { return rows * cols; }
  int64_t blocks() const { return encoding == Encoding::kNf4 ? (size() - 1) / kNf4Block + 1 : 0; }

  // Of `data` alone.
  int64_t bytes() const {
    if (encoding == Encoding::kNf4) return (size() + 1) / 2;
    return size() * (encoding == Encoding::kF32 ? 4 : 2);
  }

  // Not for NF4, whose blocks run across rows.
  StoredMatrix Rows(int64_t first, int64_t count) const {
    return {encoding, count, cols, static_cast<const char*>(data) + bytes() / rows * first};
  }
};

}  // namespace kvlab
