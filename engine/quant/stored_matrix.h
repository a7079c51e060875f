#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace kvlab {

enum class Encoding { kF32, kF16, kBf16, kNf4, kFp8, kMxfp4 };

inline constexpr int kNf4Block = 64;
inline constexpr int kMxfp4Block = 32;

// Dequantizes one row of a matrix into `out`, on the host. Many threads may call it at once.
using RowDecoder = std::function<void(int64_t row, float* out)>;

// A weight matrix as it is stored. It does not own its memory, and `data` may be unaligned. NF4 and
// MXFP4 pack two codes in a byte. The first is in the high nibble in NF4, and the low one in MXFP4.
struct StoredMatrix {
  Encoding encoding = Encoding::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  const void* data = nullptr;
  // The scale of each block. NF4 has a float for every kNf4Block weights, or fewer at the end. FP8
  // has a matrix of floats. MXFP4 has a byte, which is the exponent plus 127.
  const void* scales = nullptr;
  int block_rows = 1;  // The shape of an FP8 block.
  int block_cols = 1;
  bool transposed = false;   // It is stored column by column, and is not quantized.
  bool interleaved = false;  // Stored rows alternate between its first and second halves.
  // If this is set, the matrix counts as F32 but has no `data`. Its row 0 is the decoder's
  // `first_row`. That is how an encoding works without a kernel on any backend.
  const RowDecoder* decoder = nullptr;
  int64_t first_row = 0;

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

  // The size of `data`, without the scales.
  int64_t bytes() const {
    if (quantized()) return encoding == Encoding::kFp8 ? size() : (size() + 1) / 2;
    return size() * (encoding == Encoding::kF32 ? 4 : 2);
  }

  // The matrix must be flat() and not quantized().
  StoredMatrix Rows(int64_t first, int64_t count) const {
    if (decoder != nullptr)
      return {.rows = count, .cols = cols, .decoder = decoder, .first_row = first_row + first};
    return {encoding, count, cols, static_cast<const char*>(data) + bytes() / rows * first};
  }

  // Returns a matrix whose `data` can be read: this one, or what its decoder writes into `room`.
  StoredMatrix WithData(std::vector<float>& room) const {
    if (decoder == nullptr) return *this;
    room.resize(size());
    for (int64_t row = 0; row < rows; ++row) (*decoder)(first_row + row, &room[row * cols]);
    return {Encoding::kF32, rows, cols, room.data()};
  }
};

}  // namespace kvlab
