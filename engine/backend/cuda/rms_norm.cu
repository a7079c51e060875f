#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/reduction.cuh"
#include "engine/backend/cuda/vectors.cuh"
#include "engine/backend/formulas.h"

namespace kvlab::cuda {
namespace {

// With `kAdd`, the result is added to `out`. Otherwise `out` may be `x`, since each thread rereads
// and then writes only its own elements.
template <typename T, int kCount, bool kAdd>
__global__ void __launch_bounds__(kVectorThreads)
    RmsNormKernel(Heads x, const float* weight, float epsilon, Heads gate, Heads out) {
  const auto [token, head] = PlaceIn(x);
  const bool present = token < x.tokens;
  const T* from = x.Vector<T>(present ? token : 0, head);

  float squares[1] = {};
  for (int i = FirstChannel<kCount>(); present && i < x.dim; i += ChannelStep<kCount>()) {
    const auto values = LoadFloats<kCount>(from + i);
#pragma unroll
    for (const float value : values.items) squares[0] += value * value;
  }
  Sum(squares, blockDim.x);
  if (!present) return;

  const float factor = NormFactor(squares[0], x.dim, epsilon);
  T* to = out.Vector<T>(token, head);
#pragma unroll 1  // Unrolling this loop makes it spill registers on Blackwell GPUs.
  for (int i = FirstChannel<kCount>(); i < x.dim; i += ChannelStep<kCount>()) {
    auto values = LoadFloats<kCount>(from + i);
    const auto weights = LoadFloats<kCount>(weight + i);
#pragma unroll
    for (int j = 0; j < kCount; ++j) values.items[j] = values.items[j] * factor * weights.items[j];
    if (gate.data != nullptr) {
      const auto gates = LoadFloats<kCount>(gate.Vector<T>(token, head) + i);
#pragma unroll
      for (int j = 0; j < kCount; ++j) values.items[j] *= gates.items[j] * Sigmoid(gates.items[j]);
    }
    if constexpr (kAdd) {
      const auto before = LoadFloats<kCount>(to + i);
#pragma unroll
      for (int j = 0; j < kCount; ++j) values.items[j] += before.items[j];
    }
    StoreFloats(values, to + i);
  }
}

template <bool kAdd>
void LaunchRmsNorm(const Context& context, const Heads& x, const float* weight, float epsilon,
                   const Heads& gate, const Heads& out) {
  WithType(x.type, [&]<typename T>(T) {
    WithPackCount<kPackCount<T>>({x, gate, out}, weight, [&](auto count) {
      Launch(context, {"RmsNorm", Traffic(x, gate, out) + (kAdd ? Traffic(out) : 0)},
             VectorShape(x.tokens * x.heads, x.dim / count, kReductionSharedBytes),
             RmsNormKernel<T, count(), kAdd>, x, weight, epsilon, gate, out);
    });
  });
}

}  // namespace

void RmsNorm(const Context& context, const Heads& x, const float* weight, float epsilon,
             const Heads& out) {
  LaunchRmsNorm<false>(context, x, weight, epsilon, {}, out);
}

void GatedRmsNorm(const Context& context, const Heads& x, const float* weight, float epsilon,
                  const Heads& gate, const Heads& out) {
  LaunchRmsNorm<false>(context, x, weight, epsilon, gate, out);
}

void AddRmsNorm(const Context& context, const Matrix& x, const float* weight, float epsilon,
                const Matrix& sums) {
  LaunchRmsNorm<true>(context, AsHeads(x), weight, epsilon, {}, AsHeads(sums));
}

}  // namespace kvlab::cuda
