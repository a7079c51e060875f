#pragma once

#include <cstdint>

namespace kvlab {

enum class Encoding { kF32, kF16, kBf16, kNf4, kFp8, kMxfp4 };

inline constexpr int kNf4Block = 64;
inline constexpr int kMxfp4Block = 32;

// A weight matrix as it is stored. It does not own its memory, and `data` may be unaligned. NF4
// packs two codes a byte, the first in the high nibble, and MXFP4 the first in the low one.
struct StoredMatrix {
  Encoding encoding = Encoding::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  const void* data = nullptr;
  // One for each block. NF4: a float for each kNf4Block weights, where the last may have fewer.
  // FP8: a grid of floats. MXFP4: a byte, the exponent plus 127.
  const void* scales = nullptr;
  int block_rows = 1;  // Of FP8.
  int block_cols = 1;
  bool transposed = false;   // Stored column by column; only unquantized.
  bool interleaved = false;  // The rows of its two halves are stored in turn.

  int64_t size() const { return rows * cols; }
  bool quantized() const { return encoding >= Encoding::kNf4; }
  // Whether StoredWeight() can read it.
  bool flat() const { return encoding <= Encoding::kNf4 && !transposed && !interleaved; }

  int64_t blocks() const {
    if (encoding == Encoding::kNf4) return (size() - 1) / kNf4Block + 1;
    if (encoding == Encoding::kMxfp4) return size() / kMxfp4Block;
    return quantized() ? ((rows - 1) / block_rows + 1) * ((cols - 1) / block_cols + 1) : 0;
  }
  int64_t scale_bytes() const { return blocks() * (encoding == Encoding::kMxfp4 ? 1 : 4); }

  // Of `data` alone.
  int64_t bytes() const {
    if (quantized()) return encoding == Encoding::kFp8 ? size() : (size() + 1) / 2;
    return size() * (encoding == Encoding::kF32 ? 4 : 2);
  }

  // Of a flat matrix that is not quantized.
  StoredMatrix Rows(int64_t first, int64_t count) const {
    return {encoding, count, cols, static_cast<const char*>(data) + bytes() / rows * first};
  }
};

}  // namespace kvlab
