#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/vectors.cuh"
#include "engine/backend/formulas.h"

namespace kvlab::cuda {
namespace {

constexpr int kDecodeThreads = 256;
constexpr int kNf4Levels = 16;

struct Fp16 {
  uint16_t bits;
};

// LoadFloats() finds the Fp16 overload below by argument-dependent lookup.
using cuda::ToFloat;
__device__ inline float ToFloat(Fp16 x) { return Fp16ToFloat(x.bits); }

__device__ inline int64_t ThreadIndex() {
  return int64_t{blockIdx.x} * kDecodeThreads + threadIdx.x;
}

LaunchShape ShapeFor(int64_t threads, int64_t shared_bytes = 0) {
  return {dim3(DivideUp(threads, kDecodeThreads)), dim3(kDecodeThreads), shared_bytes};
}

template <typename T, int kCount>
__global__ void __launch_bounds__(kDecodeThreads)
    DecodeNf4Kernel(StoredMatrix weights, int64_t packs, T* out) {
  static_assert(kNf4Block % kCount == 0);
  // NF4's 16 levels go in shared memory, where each has its own bank, so lookups never conflict.
  float* levels = SharedMemory<float>();
  if (threadIdx.x == 0) {
#pragma unroll
    for (int code = 0; code < kNf4Levels; ++code) levels[code] = Nf4Level(code);
  }
  __syncthreads();

  const int64_t pack = ThreadIndex();
  if (pack >= packs) return;
  const auto codes = static_cast<const Pack<uint8_t, kCount / 2>*>(weights.data)[pack];
  const float absmax = Nf4Scale(weights, pack / (kNf4Block / kCount));
  Pack<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int pair = codes.items[i / 2];
    const float weight = levels[i % 2 == 0 ? pair >> 4 : pair & 15] * absmax;
    values.items[i] = cuda::ToFloat(FromFloat<Bf16>(weight));
  }
  StoreFloats(values, out + pack * kCount);
}

template <typename Stored, typename T, int kCount>
__global__ void __launch_bounds__(kDecodeThreads)
    DecodeDenseKernel(StoredMatrix weights, int64_t packs, T* out) {
  if (ThreadIndex() >= packs) return;
  const int64_t first = ThreadIndex() * kCount;
  StoreFloats(LoadFloats<kCount>(static_cast<const Stored*>(weights.data) + first), out + first);
}

// Decodes the weights [begin, end) one at a time, at any alignment.
template <typename T>
__global__ void __launch_bounds__(kDecodeThreads)
    DecodeSinglyKernel(StoredMatrix weights, int64_t begin, int64_t end, T* out) {
  const int64_t index = begin + ThreadIndex();
  if (index < end) out[index] = FromFloat<T>(StoredWeight(weights, index));
}

// Dequantizes a matrix in any encoding and layout. Each row goes to the threads of one threadIdx.y.
template <typename T>
__global__ void __launch_bounds__(kVectorThreads)
    DecodeRowsKernel(StoredMatrix weights, Matrix out) {
  if (VectorIndex() >= weights.rows) return;
  T* row = out.Row<T>(VectorIndex());
#pragma unroll 1
  for (int i = FirstChannel<1>(); i < weights.cols; i += ChannelStep<1>()) {
    row[i] = FromFloat<T>(WeightAt(weights, VectorIndex(), i));
  }
}

// Dequantizes weights from the start of the matrix, several per thread with 16-byte stores, and
// returns how many it did. That is 0 if the input or the output is not aligned to 16 bytes.
template <typename T>
int64_t DecodePacks(const Context& context, const StoredMatrix& weights, T* out) {
  const auto launch = [&](auto kernel, int count, int64_t shared_bytes = 0) {
    const int64_t packs = weights.size() / count;
    if (packs > 0)
      Launch(context, "Decode", ShapeFor(packs, shared_bytes), kernel, weights, packs, out);
    return packs * count;
  };
  if (reinterpret_cast<uintptr_t>(weights.data) % kPackBytes != 0 ||
      reinterpret_cast<uintptr_t>(out) % kPackBytes != 0) {
    return 0;
  }
  constexpr int kCount = kPackCount<T>;
  switch (weights.encoding) {
    case Encoding::kNf4:
      return launch(DecodeNf4Kernel<T, kCount>, kCount, kNf4Levels * sizeof(float));
    case Encoding::kBf16:
      return launch(DecodeDenseKernel<Bf16, T, kCount>, kCount);
    case Encoding::kF16:
      return launch(DecodeDenseKernel<Fp16, T, kCount>, kCount);
    case Encoding::kF32:
      return launch(DecodeDenseKernel<float, T, kPackCount<float>>, kPackCount<float>);
    default:
      return 0;
  }
}

}  // namespace

void Decode(const Context& context, const StoredMatrix& weights, const Matrix& out) {
  WithType(out.type, [&]<typename T>(T) {
    if (!weights.flat()) {
      return Launch(context, "Decode", VectorShape(weights.rows, weights.cols), DecodeRowsKernel<T>,
                    weights, out);
    }
    const int64_t done = DecodePacks(context, weights, out.Row<T>(0));
    if (done == weights.size()) return;
    Launch(context, "Decode", ShapeFor(weights.size() - done), DecodeSinglyKernel<T>, weights, done,
           weights.size(), out.Row<T>(0));
  });
}

}  // namespace kvlab::cuda
