#include <algorithm>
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

}  // namespace

void CopyRows(const Matrix& from, const int32_t* rows, int64_t count, const Matrix& to) {
  ParallelFor(count,
              [&](int64_t i) { std::copy_n(from.Row(rows[i]), from.cols, to.Row(rows[i])); });
}

void GatherRows(const Matrix& from, const int32_t* rows, const Matrix& to) {
  ParallelFor(to.rows, [&](int64_t i) { std::copy_n(from.Row(rows[i]), from.cols, to.Row(i)); });
}

void AddRows(const Matrix& x, const int32_t* rows, const float* weights, const Matrix& sums) {
  ParallelFor(x.rows, [&](int64_t t) {
    const float weight = weights != nullptr ? weights[t] : 1;
    float* sum = sums.Row(rows != nullptr ? rows[t] : t);
    std::transform(sum, sum + x.cols, x.Row(t), sum,
                   [weight](float before, float value) { return before + weight * value; });
  });
}

void Route(const Matrix& logits, int count, bool over_chosen, int32_t* chosen, float* weights) {
  ParallelFor(logits.rows, [&](int64_t t) {
    RouteToken(logits.Row(t), static_cast<int>(logits.cols), count, over_chosen, chosen + t * count,
               weights + t * count);
  });
}

void SoftCap(float cap, const Matrix& x) {
  ParallelFor(x.rows, [&](int64_t t) { simd::SoftCap(cap, static_cast<int>(x.cols), x.Row(t)); });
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
