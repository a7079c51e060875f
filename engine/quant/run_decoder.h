#pragma once

#include "engine/quant/stored_matrix.h"

namespace kvlab {

// A RowDecoder that can also dequantize a run of consecutive rows in one call. That is several
// times faster for a matrix that is stored column by column, whose rows share cache lines.
struct RunDecoder {
  void operator()(int64_t row, float* out) const { decode(row, 1, out); }

  // Writes `count` rows, from `first` on, one after another. Many threads may call it at once.
  std::function<void(int64_t first, int64_t count, float* out)> decode;
};

// A matrix is divided among threads in runs of this many rows.
inline constexpr int64_t kRunRows = 32;

inline int64_t RunCount(const StoredMatrix& matrix) { return (matrix.rows - 1) / kRunRows + 1; }

// Dequantizes run number `run` of a matrix that has a `decoder` into `out`. Returns the number of
// rows in that run.
inline int64_t DecodeRun(const StoredMatrix& matrix, int64_t run, float* out) {
  const int64_t left = matrix.rows - run * kRunRows;
  const int64_t count = left < kRunRows ? left : kRunRows;
  const int64_t first = matrix.first_row + run * kRunRows;
  if (const auto* runs = matrix.decoder->target<RunDecoder>()) {
    runs->decode(first, count, out);
  } else {
    for (int64_t i = 0; i < count; ++i) (*matrix.decoder)(first + i, out + i * matrix.cols);
  }
  return count;
}

}  // namespace kvlab
