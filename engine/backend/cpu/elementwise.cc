#include <cmath>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/parallel.h"
#include "engine/backend/cpu/simd.h"

namespace kvlab::cpu {
namespace {

template <typename Visit>
void ForEachVector(const Heads& x, const Visit& visit) {
  ParallelFor(x.tokens, [&](int64_t token) {
    for (int head = 0; head < x.heads; ++head) visit(token, head);
  });
}

}  // namespace

void SoftCap(float cap, const Matrix& x) {
  ParallelFor(x.rows, [&](int64_t t) { simd::SoftCap(cap, static_cast<int>(x.cols), x.Row(t)); });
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
