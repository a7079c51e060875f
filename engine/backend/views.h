#pragma once

#include <cstddef>
#include <cstdint>

#include "common/quantizer/window.h"

// Views of a backend's memory. They own nothing, and strides count elements.
namespace kvlab {

enum class Type { kF32, kBf16 };

KVLAB_HD constexpr int64_t SizeOf(Type type) { return type == Type::kF32 ? 4 : 2; }

// A null pointer stays null, so that a layout can be measured without allocating it.
inline void* Advance(void* data, int64_t bytes) {
  return data == nullptr ? nullptr : static_cast<std::byte*>(data) + bytes;
}

// [rows, cols]
struct Matrix {
  void* data = nullptr;
  Type type = Type::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  template <typename T = float>
  KVLAB_HD T* Row(int64_t row) const {
    return static_cast<T*>(data) + row * stride;
  }

  Matrix Rows(int64_t first, int64_t count) const {
    return {Advance(data, first * stride * SizeOf(type)), type, count, cols, stride};
  }

  Matrix Cols(int64_t first, int64_t count) const {
    return {Advance(data, first * SizeOf(type)), type, rows, count, stride};
  }

  // The size of a matrix that has no gaps between its rows.
  int64_t bytes() const { return rows * cols * SizeOf(type); }
};

// [tokens, heads, dim], stored either token by token or head by head.
struct Heads {
  void* data = nullptr;
  Type type = Type::kF32;
  int64_t tokens = 0;
  int heads = 0;
  int dim = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;

  template <typename T = float>
  KVLAB_HD T* Vector(int64_t token, int head) const {
    return static_cast<T*>(data) + token * token_stride + head * head_stride;
  }

  Heads Tokens(int64_t first, int64_t count) const {
    Heads part = *this;
    part.data = Advance(data, first * token_stride * SizeOf(type));
    part.tokens = count;
    return part;
  }

  // Channels [first, first + count) of every vector.
  Heads Directions(int first, int count) const {
    Heads part = *this;
    part.data = Advance(data, first * SizeOf(type));
    part.dim = count;
    return part;
  }

  Matrix Head(int head) const {
    return {Advance(data, head * head_stride * SizeOf(type)), type, tokens, dim, token_stride};
  }
};

// Views each row as `heads` vectors side by side.
inline Heads AsHeads(const Matrix& m, int heads = 1) {
  const auto dim = static_cast<int>(m.cols / heads);
  return {m.data, m.type, m.rows, heads, dim, m.stride, dim};
}

// Views [heads * tokens, dim] as all of the first head's tokens, then all of the next head's.
inline Heads AsStackedHeads(const Matrix& m, int heads) {
  const int64_t tokens = m.rows / heads;
  return {m.data, m.type, tokens, heads, static_cast<int>(m.cols), m.stride, tokens * m.stride};
}

}  // namespace kvlab
