#include <algorithm>
#include <array>
#include <cmath>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/parallel.h"
#include "engine/backend/cpu/simd.h"
#include "engine/backend/formulas.h"

namespace kvlab::cpu {
namespace {

template <typename Visit>
void ForEachVector(const Heads& x, const Visit& visit) {
  ParallelFor(x.tokens, [&](int64_t token) {
    for (int head = 0; head < x.heads; ++head) visit(token, head);
  });
}

// With the encoding a constant, the loop compiles to that case alone.
template <Encoding kEncoding>
void DecodeRows(const StoredMatrix& weights, const Matrix& out) {
  ParallelFor(weights.rows, [&](int64_t row) {
    const StoredMatrix source{.encoding = kEncoding, .data = weights.Rows(row, 1).data};
    float* target = out.Row(row);
    for (int64_t i = 0, cols = weights.cols; i < cols; ++i) target[i] = StoredWeight(source, i);
  });
}

void DecodeNf4(const StoredMatrix& weights, float* out) {
  ParallelFor(weights.size() / kNf4Block, [&](int64_t block) {
    std::array<float, 16> levels{};
    for (int code = 0; code < 16; ++code) levels[code] = Nf4Weight(code, weights.absmax[block]);
    const uint8_t* pairs = static_cast<const uint8_t*>(weights.data) + block * (kNf4Block / 2);
    float* target = out + block * kNf4Block;
    for (int64_t i = 0; i < kNf4Block / 2; ++i) {
      target[2 * i] = levels[pairs[i] >> 4];
      target[2 * i + 1] = levels[pairs[i] & 15];
    }
  });
  for (int64_t i = weights.size() / kNf4Block * kNf4Block; i < weights.size(); ++i) {
    out[i] = StoredWeight(weights, i);
  }
}

}  // namespace

void CopyRows(const Matrix& from, const int32_t* rows, int64_t count, const Matrix& to) {
  ParallelFor(count,
              [&](int64_t i) { std::copy_n(from.Row(rows[i]), from.cols, to.Row(rows[i])); });
}

void Decode(const StoredMatrix& weights, const Matrix& out) {
  switch (weights.encoding) {
    case Encoding::kF32:
      return DecodeRows<Encoding::kF32>(weights, out);
    case Encoding::kF16:
      return DecodeRows<Encoding::kF16>(weights, out);
    case Encoding::kBf16:
      return DecodeRows<Encoding::kBf16>(weights, out);
    case Encoding::kNf4:
      return DecodeNf4(weights, out.Row(0));
  }
}

void Convert(const Heads& x, float factor, const Heads& out) {
  ForEachVector(x, [&](int64_t t, int h) {
    std::transform(x.Vector(t, h), x.Vector(t, h) + x.dim, out.Vector(t, h),
                   [factor](float value) { return factor * value; });
  });
}

void AddBias(const float* bias, const Matrix& x) {
  ParallelFor(x.rows, [&](int64_t t) {
    std::transform(bias, bias + x.cols, x.Row(t), x.Row(t), std::plus<>());
  });
}

void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) {
  ForEachVector(x, [&](int64_t t, int h) {
    simd::Normalize(x.Vector(t, h), weight, x.dim, epsilon, out.Vector(t, h));
  });
}

void Rope(const float* frequencies, int pairs, int64_t first_position, const Heads& x) {
  ParallelFor(x.tokens, [&](int64_t t) {
    for (int i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(first_position + t) * frequencies[i];
      const float cos = std::cos(angle);
      const float sin = std::sin(angle);
      for (int h = 0; h < x.heads; ++h) {
        float* vector = x.Vector(t, h);
        const float first = vector[i];
        vector[i] = first * cos - vector[i + pairs] * sin;
        vector[i + pairs] = vector[i + pairs] * cos + first * sin;
      }
    }
  });
}

void Gate(const Heads& gate, Activation activation, const Heads& x) {
  ForEachVector(x, [&](int64_t t, int h) {
    simd::Gate(gate.Vector(t, h), activation, x.dim, x.Vector(t, h));
  });
}

void CausalConv(const Matrix& x, const float* weight, const Matrix& out) {
  const auto taps = static_cast<int>(x.rows - out.rows + 1);
  ParallelFor(out.rows, [&](int64_t t) {
    simd::ConvolveRow(x.Row(t), x.stride, weight, taps, static_cast<int>(x.cols), out.Row(t));
  });
}

}  // namespace kvlab::cpu
